# Without a URI, runs go to <output_dir>/mlflow.db.
uri: null
