# chanest_fr3 with four antennas at each end.
# Keys that are left out have the values of chanest_fr3.
name: chanest_fr3_4x4
samples: 10000
# The ports fill two code-division groups.
antennas: {tx: 4, rx: 4, correlation: [low, medium, high]}
