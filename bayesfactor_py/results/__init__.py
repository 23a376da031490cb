"""The public result classes. They validate arguments and delegate to lower layers."""
