# The ChanEst dataset at 7 GHz: one antenna at each end, and labels that hold every path.
name: chanest_fr3
samples: 10000
seed: 42
carrier:
  frequency_ghz: 7
  subcarrier_spacing_khz: 60    # 15, 30, 60 or 120
  resource_blocks: 51           # of 12 subcarriers each
  cell_id: 2                    # scrambles the pilots
  cyclic_prefix: normal         # or extended, at 60 kHz
dmrs:
  type: 2                       # or 1
  first_symbol: 2               # or 3; counted from 0
  length: 1                     # or 2 adjacent symbols
  additional_positions: 1       # 0 to 3
antennas:
  tx: 1
  rx: 1
  correlation: [low, medium, high]
# A number fixes a condition, {min, max} spans a range, and a list is a balanced choice.
scenario:
  sampling: stratified          # or random
  profiles: [TDL-A, TDL-B, TDL-C, TDL-D, TDL-E]
  snr_db: {min: -10, max: 30}
  delay_spread_ns: {min: 10, max: 2000}
  doppler_hz: {min: 5, max: 5000}   # or speed_mps
  extreme_fraction: 0           # share of samples drawn from the hardest corner
receiver:
  input: denoised_ls            # or ls
  timing: strongest_path        # or first_path, coherent_peak
  cp_fraction: 0.55             # how far into the prefix the FFT window opens
label: all_paths                # or drop_precursors
payload: none                   # or qpsk, 16qam, 64qam, 256qam, 1024qam
split: {train: 0.8, validation: 0.1, test: 0.1}
