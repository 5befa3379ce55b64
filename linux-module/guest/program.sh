# Runs the one program, on 1 MiB of zeros.
insmod stillpoint.ko
stillpoint-ctl load program program.* --default-entry
stillpoint-ctl run program
