# chanest_fr3 with two antennas at each end.
# Keys that are left out have the values of chanest_fr3.
name: chanest_fr3_2x2
samples: 10000
# Both ports share one code-division group.
antennas: {tx: 2, rx: 2, correlation: [low, medium, high]}
