# Mid-band 5G: 3.5 GHz, 30 kHz spacing, 20 MHz, type 1 DM-RS.
# Keys that are left out have the values of chanest_fr3.
name: chanest_fr1
samples: 10000
carrier: {frequency_ghz: 3.5, subcarrier_spacing_khz: 30, resource_blocks: 51}
dmrs: {type: 1}
scenario:
  snr_db: {min: -10, max: 30}
  delay_spread_ns: {min: 10, max: 1000}   # TR 38.901's "very short" to "very long"
  doppler_hz: {min: 5, max: 1620}         # a slow walk to a train at 500 km/h
