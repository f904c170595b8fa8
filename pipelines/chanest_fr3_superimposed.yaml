# chanest_fr3_loaded without DM-RS: every element carries data, with a pilot under it.
# Keys that are left out have the values of chanest_fr3.
name: chanest_fr3_superimposed
samples: 10000
# The fading and the noise are those of chanest_fr3_loaded, so the two compare in pairs.
pilots: {superimposed: 0.1}   # the pilots' share of the power
payload: 16qam
