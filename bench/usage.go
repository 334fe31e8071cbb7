package main

import (
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"streamguard/internal/launch"
)

// cpuTimes are seconds used so far. They stay 0 for servers that were not started here.
type cpuTimes struct{ client, proxy, redis float64 }

func (t *trial) cpu() (used cpuTimes, err error) {
	// A child counts only once it has ended, which during a run only redis-benchmark does.
	for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
		var usage syscall.Rusage
		err = errors.Join(err, syscall.Getrusage(who, &usage))
		used.client += time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
	}
	add := func(total *float64, p *launch.Process) {
		times, failure := inspect(p.OS()).Times()
		if err = errors.Join(err, failure); failure == nil {
			*total += times.User + times.System
		}
	}
	for _, p := range t.backends {
		add(&used.redis, p)
	}
	if t.front != nil {
		add(&used.proxy, t.front)
	}
	return used, err
}

// resident returns the bytes of memory that p holds.
func resident(p *os.Process) (uint64, error) {
	info, err := inspect(p).MemoryInfo()
	if err != nil {
		return 0, err
	}
	return info.RSS, nil
}

func inspect(p *os.Process) *process.Process { return &process.Process{Pid: int32(p.Pid)} }
