# Sourced by the build scripts: unpacks Debian packages into the current folder and installs nothing.

private_apt() {
  apt-get -qq -o Dir::Etc::SourceList="$PWD/../sources.list" -o Dir::Etc::SourceParts=/dev/null \
    -o Dir::State::Lists="$PWD/../lists" -o Dir::Cache="$PWD/../cache" -o APT::Sandbox::User="$(id -un)" "$@"
}

# download SOURCE/SUITE... -- PACKAGE/SUITE...: sources go to apt/files, and packages are unpacked in packages/.
download() {
  local mirror suite sources=() key=/usr/share/keyrings/debian-archive-keyring.gpg
  while [ "$1" != -- ]; do sources+=("$1"); shift; done
  shift
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
  mkdir -p apt/{files,lists/partial,cache/archives/partial}
  for suite in bookworm trixie sid; do
    printf '%s [signed-by=%s] %s %s main\n' deb "$key" "$mirror" $suite deb-src "$key" "$mirror" $suite
  done > apt/sources.list
  (
    cd apt/files
    private_apt update
    private_apt source --download-only --tar-only "${sources[@]}"
    private_apt source --download-only --diff-only "${sources[@]}"
    private_apt download "$@"
    for package in *.deb; do dpkg -x "$package" ../../packages; done
  )
}

# unpack NAME VERSION: fails if Debian has moved on from the version that the recipe is written for.
unpack() {
  local archives=(apt/files/"$1_$2"*.orig.tar.*z)
  [ -f "${archives[0]}" ] || { echo "Debian no longer has $1 $2; adapt $0 to its version" >&2; exit 1; }
  mkdir -p "$1"
  tar -xf "${archives[0]}" -C "$1" --strip-components=1
}
