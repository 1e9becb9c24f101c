"""Every workspace calls this. This one has no Java, so it looks for no JDK."""

def local_java_repository(**_):
    pass
