"""A WebHDFS gateway: Hadoop's REST protocol over the `bitdew://` file system."""
