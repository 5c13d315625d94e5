# Train your own RLModule or torch.nn.Module. Name the class with model.module=my_file:MyModel,
# and pass each of its arguments with model.args.NAME=VALUE.
module: unnamed
