# chanest_fr3 with 16-QAM data around the pilots, and the received grid.
# Keys that are left out have the values of chanest_fr3.
name: chanest_fr3_loaded
samples: 10000
# The fading and the noise are those of chanest_fr3, so the two compare in pairs.
payload: 16qam
