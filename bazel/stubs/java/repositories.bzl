"""Every workspace calls these. This one has no Java, so they register nothing."""

def rules_java_dependencies():
    pass

def rules_java_toolchains():
    pass
