# What a wheel holds beside the Python source: the library and the extension in the package, and
# the native `wootz` program among the scripts.
install(TARGETS wootz_compiler_shared wootz_python LIBRARY DESTINATION wootz)
install(TARGETS wootz_cli RUNTIME DESTINATION "${SKBUILD_SCRIPTS_DIR}")

set_target_properties(wootz_python PROPERTIES INSTALL_RPATH "$ORIGIN")

# The program finds the library wherever an installer puts packages, as seen from its bin/: a
# virtual environment or --user, Fedora, Debian's /usr/local, and --target.
string(REGEX REPLACE "^cpython-([0-9])([0-9]+t?)-.*" "python\\1.\\2" python "${SKBUILD_SOABI}")
set(package_folders lib/${python}/site-packages lib64/${python}/site-packages
                    lib/${python}/dist-packages .)
list(TRANSFORM package_folders REPLACE "(.+)" "$ORIGIN/../\\1/wootz")
set_target_properties(wootz_cli PROPERTIES INSTALL_RPATH "${package_folders}")
