# Four dual-polarised antennas at each end, in the clustered channels CDL-A to CDL-E.
# Keys that are left out have the values of chanest_fr3.
name: chanest_fr3_cdl
samples: 10000
antennas:
  tx: 4
  rx: 4
  tx_array: {rows: 1, polarization: dual, spacing_wavelengths: 0.5}   # two crossed pairs, side by side
  rx_array: {rows: 1, polarization: dual, spacing_wavelengths: 0.5}
scenario:
  profiles: [CDL-A, CDL-B, CDL-C, CDL-D, CDL-E]
  travel_azimuth_deg: {min: 0, max: 360}   # where the receiver is heading
