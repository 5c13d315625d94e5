# PPO settings that make a few large updates. Set budget.steps to a million or more.
train_batch_size: 16000
num_epochs: 16
gamma: 0.99
lr: 1e-4
lr_final_fraction: 1.0
lambda_: 0.95
clip_param: 0.2
vf_clip_param: 20.0
entropy_coeff: 0.01
kl_coeff: 0.1
grad_clip: 1.0
