# Record the sweep in MLflow. If tracking.uri is not set, the database is <output_dir>/mlflow.db.
uri: null
