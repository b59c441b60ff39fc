version: v2
lint:
  use:
    - STANDARD
breaking:
  use:
    - FILE
  # The first release had no options for languages.
  except:
    - FILE_SAME_CSHARP_NAMESPACE
    - FILE_SAME_GO_PACKAGE
    - FILE_SAME_JAVA_MULTIPLE_FILES
    - FILE_SAME_JAVA_OUTER_CLASSNAME
    - FILE_SAME_JAVA_PACKAGE
    - FILE_SAME_PHP_NAMESPACE
    - FILE_SAME_RUBY_PACKAGE
