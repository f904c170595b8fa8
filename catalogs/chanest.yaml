# Each entry simulates its pipeline lazily: nothing is downloaded, and the values equal a stored copy's.
metadata:
  version: 1
sources:
  chanest_fr3:
    description: "The ChanEst dataset at 7 GHz: one antenna at each end, and labels that hold every path."
    driver: chanest_xr.catalog.ChanestSource
    args: {recipe: chanest_fr3}
  chanest_fr3_paper:
    description: "The dataset as published, label artefact included, for comparing with the paper's numbers."
    driver: chanest_xr.catalog.ChanestSource
    args: {recipe: chanest_fr3_paper}
  chanest_fr3_2x2:
    description: "chanest_fr3 with two antennas at each end."
    driver: chanest_xr.catalog.ChanestSource
    args: {recipe: chanest_fr3_2x2}
  chanest_fr3_4x4:
    description: "chanest_fr3 with four antennas at each end."
    driver: chanest_xr.catalog.ChanestSource
    args: {recipe: chanest_fr3_4x4}
  chanest_fr3_extreme:
    description: "chanest_fr3 with half of the samples drawn from the hardest corner."
    driver: chanest_xr.catalog.ChanestSource
    args: {recipe: chanest_fr3_extreme}
  chanest_fr1:
    description: "Mid-band 5G: 3.5 GHz, 30 kHz spacing, 20 MHz, type 1 DM-RS."
    driver: chanest_xr.catalog.ChanestSource
    args: {recipe: chanest_fr1}
  chanest_fr2:
    description: "Millimetre wave: 28 GHz, 120 kHz spacing, 100 MHz."
    driver: chanest_xr.catalog.ChanestSource
    args: {recipe: chanest_fr2}
  chanest_tiny:
    description: "chanest_fr3 with 100 samples, for trying things out."
    driver: chanest_xr.catalog.ChanestSource
    args: {recipe: chanest_tiny}
  chanest_fr3_loaded:
    description: "chanest_fr3 with 16-QAM data around the pilots, and the received grid."
    driver: chanest_xr.catalog.ChanestSource
    args: {recipe: chanest_fr3_loaded}
  chanest_fr3_cdl:
    description: "Four dual-polarised antennas at each end, in the clustered channels CDL-A to CDL-E."
    driver: chanest_xr.catalog.ChanestSource
    args: {recipe: chanest_fr3_cdl}
  chanest_fr3_uma:
    description: "A city at 7 GHz: the urban macro cell of TR 38.901, Release 19, at speeds up to 120 km/h."
    driver: chanest_xr.catalog.ChanestSource
    args: {recipe: chanest_fr3_uma}
  chanest_fr3_massive:
    description: "The uplink of a massive array: two layers to 64 antennas in the urban macro cell."
    driver: chanest_xr.catalog.ChanestSource
    args: {recipe: chanest_fr3_massive}
  chanest_fr3_precoded:
    description: "The downlink of 3GPP's study of 6G pilots: two layers from 32 antennas, with a random precoder for each four blocks."
    driver: chanest_xr.catalog.ChanestSource
    args: {recipe: chanest_fr3_precoded}
  chanest_fr3_superimposed:
    description: "chanest_fr3_loaded without DM-RS: every element carries data, with a pilot under it."
    driver: chanest_xr.catalog.ChanestSource
    args: {recipe: chanest_fr3_superimposed}
  chanest_fr3_prediction:
    description: "Channel prediction: eight slots are received, one each millisecond, and four later ones are only labelled."
    driver: chanest_xr.catalog.ChanestSource
    args: {recipe: chanest_fr3_prediction}
  chanest_fr3_otfs:
    description: "Multicarrier OTFS at up to 500 km/h: one delay-Doppler grid over two slots, with one embedded pilot."
    driver: chanest_xr.catalog.ChanestSource
    args: {recipe: chanest_fr3_otfs}
