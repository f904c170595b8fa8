# The downlink of 3GPP's study of 6G pilots: two layers from 32 antennas, with a random precoder for each four blocks.
# Keys that are left out have the values of chanest_fr3.
name: chanest_fr3_precoded
samples: 10000
seed: 4042
carrier: {subcarrier_spacing_khz: 30, resource_blocks: 48}
antennas:
  tx: 32
  rx: 4
  transmit_power: total                     # the SNR counts both layers, as in 3GPP
  tx_array: {rows: 2, polarization: dual}   # the base station: 2 × 8 crossed pairs
  rx_array: {polarization: dual}            # the user: two crossed pairs
precoding: {layers: 2, kind: random, bundle: 4}
scenario:
  profiles: [CDL-A, CDL-C, CDL-D]
  delay_spread_ns: {min: 30, max: 300}
  speed_mps: {min: 0.8333, max: 33.33}      # 3 to 120 km/h
payload: 16qam
