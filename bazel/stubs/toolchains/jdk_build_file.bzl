"""An argument of local_java_repository."""

JDK_BUILD_TEMPLATE = ""
