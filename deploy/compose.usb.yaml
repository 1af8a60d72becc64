# Gives the worker the phones on this Linux machine's USB. docs/deploy.md has the steps.
services:
  worker:
    environment:
      # adb's own USB code looks for new phones by itself; libusb waits for events that no container gets.
      ADB_LIBUSB: "0"
    group_add:
      - ${OPFARM_PLUGDEV_GID:-46}
    # A phone gets a new device file each time it connects, so no single one can be named.
    device_cgroup_rules:
      - c 189:* rw
    volumes:
      - /dev/bus/usb:/dev/bus/usb
