"""The REST API: thin views over the services and reports. Its modules are private."""
