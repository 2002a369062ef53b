#!/bin/sh
# Installs the named packages. A new instance's own updates may hold apt's locks for minutes.
for attempt in $(seq 40); do
    sudo apt-get -qq update &&
        sudo DEBIAN_FRONTEND=noninteractive apt-get -qq install "$@" && exit
    sleep 15
done
exit 1
