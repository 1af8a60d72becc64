"""Stand-ins for sysfs and Android's services, since the lab has no sensors. They go in `WORK_DIR/sysroot`."""

import shlex

ZONE = "sys/class/thermal/thermal_zone0"
COOLER = "sys/class/thermal/cooling_device0"
POLICY = "sys/devices/system/cpu/cpufreq/policy0"
BATTERY = "sys/class/power_supply/battery"

BOARD = {
    f"{ZONE}/type": "cpu0-thermal",
    f"{ZONE}/temp": 41000,
    "sys/class/thermal/thermal_zone1/type": "charger",
    "sys/class/thermal/thermal_zone1/temp": 90000,
    f"{COOLER}/type": "cpufreq-cpu0",
    f"{COOLER}/cur_state": 0,
    "sys/class/thermal/cooling_device1/type": "pwm-fan",
    "sys/class/thermal/cooling_device1/cur_state": 3,
    f"{POLICY}/related_cpus": "0 1 2 3",
    f"{POLICY}/scaling_cur_freq": 1800000,
    f"{POLICY}/scaling_max_freq": 2000000,
    f"{POLICY}/cpuinfo_max_freq": 2000000,
    f"{POLICY}/scaling_governor": "schedutil",
    f"{BATTERY}/type": "Battery",
    f"{BATTERY}/capacity": 80,
    f"{BATTERY}/status": "Discharging",
}

THERMAL_SERVICE = """IsStatusOverride: false
Thermal Status: {status}
Cached temperatures:
\tTemperature{{mValue=88.0, mType=0, mName=CPU0, mStatus=0}}
HAL Ready: {ready}
HAL connection:
\tThermalHAL 2.0 connected: yes
Current temperatures from HAL:
\tTemperature{{mValue=28.000002, mType=2, mName=battery, mStatus=0}}
\tTemperature{{mValue=44.5, mType=0, mName=CPU0, mStatus=0}}
\tTemperature{{mValue=39.1, mType=9, mName=nsp0, mStatus=0}}
\tTemperature{{mValue=97.0, mType=8, mName=soc, mStatus=0}}
Current cooling devices from HAL:
"""
BATTERY_SERVICE = """Current Battery Service state:
  USB powered: true
  status: 2
  present: true
  level: 64
  scale: 100
  temperature: 280
"""
IDLE_CMD = '#!/bin/sh\necho "$*" >>"${0%/bin/*}/cmd.log"'
"""A power HAL that agrees and does nothing."""
CMD = f"""{IDLE_CMD}
[ "$3" = true ] && khz=1400000 || khz=2000000
echo $khz 1<>"${{0%/bin/*}}/{POLICY}/scaling_max_freq"
"""


def dumpsys(throttled_round):
    """Reports throttling for as long as that round lasts."""
    return f"""#!/bin/sh
[ "$1" != battery ] || {{ echo "{BATTERY_SERVICE}"; exit; }}
[ "$*" != "deviceidle get screen" ] || {{ echo false; exit; }}
status=0
for control in "${{0%/sysroot/*}}"/attempts/*/control/{throttled_round}; do
    [ ! -e "$control/runner" ] || [ -e "$control/ended" ] || status=2
done
echo "{THERMAL_SERVICE.format(status="$status", ready="true")}"
"""


def install(device, work_dir, files):
    folders = sorted({path.rpartition("/")[0] for path in files})
    writes = [f"printf '%s\\n' {shlex.quote(str(text))} >{path}" for path, text in files.items()]
    root = shlex.quote(f"{work_dir}/sysroot")
    device.shell(
        " && ".join(
            [
                f"mkdir -p {root}",
                f"cd {root}",
                shlex.join(["mkdir", "-p", *folders]),
                *writes,
                "chmod -R u+x .",
            ]
        )
    )
