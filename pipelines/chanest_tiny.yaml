# chanest_fr3 with 100 samples, for trying things out.
# Keys that are left out have the values of chanest_fr3.
name: chanest_tiny
samples: 100
