package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
	"github.com/tlogfs/tlogfs/integration/cluster"
	"golang.org/x/sys/unix"
)

// bench is one run of the program.
type bench struct {
	options
	started time.Time
	machine string
	// settings describes each system that has been started.
	settings map[string]string
}

func newBench(opts options) (*bench, error) {
	machine, err := describeMachine(opts.dir)
	if err != nil {
		return nil, err
	}
	fmt.Println(machine)
	return &bench{options: opts, started: time.Now().UTC().Truncate(time.Second), machine: machine, settings: map[string]string{}}, nil
}

func describeMachine(dir string) (string, error) {
	found, err := exec.Command("findmnt", "--noheadings", "--first-only", "--output", "FSTYPE", "--target", dir).Output()
	if err != nil {
		return "", fmt.Errorf("find the file system of %s: %w", dir, err)
	}
	fileSystem := strings.TrimSpace(string(found))
	if fileSystem == "tmpfs" {
		return "", fmt.Errorf("%s is in memory, where a sync costs nothing; choose another -dir", dir)
	}
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return "", err
	}
	cpus, cpuErr := proc.CPUInfo()
	var kernel unix.Utsname
	var info unix.Sysinfo_t
	if err := errors.Join(cpuErr, unix.Uname(&kernel), unix.Sysinfo(&info)); err != nil {
		return "", err
	}
	return fmt.Sprintf("%d cores of %s, %d GiB, %s, Linux %s, %s", runtime.NumCPU(), cpus[0].ModelName,
		info.Totalram*uint64(info.Unit)/gib, fileSystem, unix.ByteSliceToString(kernel.Release[:]), runtime.Version()), nil
}

// describe records and prints how a system is set up.
func (b *bench) describe(name, settings string) {
	if b.settings[name] == "" {
		b.settings[name] = settings
		fmt.Printf("   %s: %s\n", name, settings)
	}
}

// scaled applies -shrink to a fixed size.
func (b *bench) scaled(size int) int { return max(size/b.shrink, 1) }

// A stage holds the servers of one row. They idle during each other's turns.
type stage struct {
	*bench
	group    *cluster.Group
	clusters []*cluster.Cluster
	servers  map[string]any
	cleanups []func()
	names    atomic.Int64
}

// shared returns what start returned when key was first asked for on this stage.
func shared[T any](s *stage, key string, start func() (T, error)) (T, error) {
	if server, ok := s.servers[key]; ok {
		return server.(T), nil
	}
	server, err := start()
	if err == nil {
		s.servers[key] = server
	}
	return server, err
}

func (s *stage) newName() string { return fmt.Sprintf("log%d", s.names.Add(1)) }

func (s *stage) reservePorts(count int) ([]int, error) {
	ports := make([]int, count)
	for i := range ports {
		var err error
		if ports[i], err = s.group.ReservePort(); err != nil {
			return nil, err
		}
	}
	return ports, nil
}

// output runs a program to its end.
func (s *stage) output(name string, args ...string) (string, error) {
	output, err := s.group.Command(name, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", name, err, output)
	}
	return strings.TrimSpace(string(output)), nil
}

func (s *stage) close() error {
	for _, cleanup := range s.cleanups {
		cleanup()
	}
	var errs []error
	for _, c := range s.clusters {
		errs = append(errs, c.Close())
	}
	return errors.Join(errors.Join(errs...), s.group.Close())
}

// measure has a row's contenders take turns.
func (b *bench) measure(r row) (measured rowResults, err error) {
	group, err := cluster.NewGroup(b.dir)
	if err != nil {
		return nil, err
	}
	s := &stage{bench: b, group: group, servers: map[string]any{}}
	defer func() { err = errors.Join(err, s.close()) }()

	turns := make([]turn, len(r.contenders))
	measured = rowResults{}
	for i, c := range r.contenders {
		if turns[i], err = c.prepare(s); err != nil {
			return nil, fmt.Errorf("prepare %s: %w", c.name, err)
		}
		measured[c.name] = &result{Run: b.started, Machine: b.machine, TurnSeconds: b.duration.Seconds()}
	}
	rounds := b.rounds
	if r.maxRounds != 0 {
		rounds = min(rounds, r.maxRounds)
	}
	for round := range rounds {
		for offset := range turns {
			// Each round starts with the next contender, so that none always goes first.
			i := (round + offset) % len(turns)
			if err := s.flushDisk(); err != nil {
				return nil, err
			}
			name := r.contenders[i].name
			got, err := turns[i]()
			if err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			measured[name].Samples = append(measured[name].Samples, got)
		}
	}
	for i, c := range r.contenders {
		if b.profileDir != "" && c.system() == "tlogfs" {
			if err := s.profile(r.id+"-"+c.name, turns[i]); err != nil {
				return nil, err
			}
		}
	}
	return measured, nil
}

// flushDisk keeps one contender's unsynced writes out of the next one's turn.
func (s *stage) flushDisk() error {
	dir, err := os.Open(s.group.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Syncfs(int(dir.Fd()))
}
