# Runs the one program, as `stillpoint run` would.
insmod stillpoint.ko
stillpoint-ctl load program program.* --default-entry
stillpoint-ctl run program
