# Multicarrier OTFS at up to 500 km/h: one delay-Doppler grid over two slots, with one embedded pilot.
# Keys that are left out have the values of chanest_fr3.
name: chanest_fr3_otfs
samples: 10000
seed: 6042
carrier: {subcarrier_spacing_khz: 30, resource_blocks: 24}
frame: {slots: 2}
waveform: otfs
otfs: {pilot_share: 0.2, guard_ns: 3000}
scenario:
  delay_spread_ns: {min: 10, max: 300}      # so that the paths lie inside the guard
  speed_mps: {min: 0.8333, max: 138.9}      # 3 to 500 km/h
payload: qpsk
