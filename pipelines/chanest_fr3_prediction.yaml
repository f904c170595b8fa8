# Channel prediction: eight slots are received, one each millisecond, and four later ones are only labelled.
# Keys that are left out have the values of chanest_fr3.
name: chanest_fr3_prediction
samples: 10000
seed: 5042
carrier: {subcarrier_spacing_khz: 30, resource_blocks: 8}   # which keeps the tensors to 2.6 GB
frame: {slots: 8, step: 2, ahead: [1, 2, 4, 8]}             # 0.5 to 4 ms ahead
scenario:
  snr_db: {min: 0, max: 30}
  delay_spread_ns: {min: 30, max: 300}
  speed_mps: {min: 0.8333, max: 16.67}                      # 3 to 60 km/h, or up to 389 Hz
