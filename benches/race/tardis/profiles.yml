# heartbeat_s   how often each drone asks Nova about itself and takes one step
# factory_s     how often drones are added or released to meet the demand
# status_s      how long condor_status is cached
# controller    arguments of LinearController; rate is in cores per second
# minimum       cores to keep at all times
# stopper       demand is zero unless the queue has a job that matches; looked at every factory_s

# The built-in timers, with the controller, minimum and cache age of the manual's examples.
# This TARDIS never reads the queue: it notices work when its one standing drone fills up.
# It starts by booting the whole cap and takes 14 minutes to come to rest: RACE_WARMUP_S=840.
default:
  {heartbeat_s: 60, factory_s: 30, status_s: 60, minimum: 1,
   controller: {low_utilisation: 0.9, high_allocation: 0.9, rate: 1}}

# No standing drone: grow while jobs wait, and drain everything when none does.
tuned:
  {heartbeat_s: 1, factory_s: 1, status_s: 1, stopper: JobStatus == 1,
   controller: {low_utilisation: 0, high_allocation: 0, rate: 4}}

# The first two of the rest are `tuned` at other rates.
eager:
  {heartbeat_s: 1, factory_s: 1, status_s: 1, stopper: JobStatus == 1,
   controller: {low_utilisation: 0, high_allocation: 0, rate: 48}}

gentle:
  {heartbeat_s: 2, factory_s: 1, status_s: 1, stopper: JobStatus == 1,
   controller: {low_utilisation: 0, high_allocation: 0, rate: 2}}

# Follows utilisation while jobs wait or run.
following:
  {heartbeat_s: 2, factory_s: 1, status_s: 1, stopper: JobStatus <= 2,
   controller: {low_utilisation: 0.5, high_allocation: 0.9, rate: 8}}

# `default` with short timers: RACE_WARMUP_S=70.
standing:
  {heartbeat_s: 2, factory_s: 1, status_s: 1, minimum: 1,
   controller: {low_utilisation: 0.5, high_allocation: 0.8, rate: 4}}
