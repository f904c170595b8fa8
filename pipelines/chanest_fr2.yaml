# Millimetre wave: 28 GHz, 120 kHz spacing, 100 MHz.
# Keys that are left out have the values of chanest_fr3.
name: chanest_fr2
samples: 10000
carrier: {frequency_ghz: 28, subcarrier_spacing_khz: 120, resource_blocks: 66}
scenario:
  snr_db: {min: -10, max: 30}
  delay_spread_ns: {min: 10, max: 300}    # an office to a street canyon's long profile
  doppler_hz: {min: 5, max: 3110}         # up to a car at 120 km/h
