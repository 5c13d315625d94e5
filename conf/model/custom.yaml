# Your own RLModule or torch.nn.Module: set model.module=my_file:MyModel, and model.args.NAME=VALUE.
module: unnamed
