package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/procfs"
	"github.com/tlogfs/tlogfs/integration/cluster"
)

const (
	fleetHosts  = 200
	fleetRounds = 3
	// fleetTurns lengthens a turn, so that each of so many writers gets to append many times.
	fleetTurns = 3

	ownRate       metric = "own logs, records/s"
	ownTail       metric = "own logs, p99 ms"
	sharedRate    metric = "one log, records/s"
	sharedTail    metric = "one log, p99 ms"
	mountMemory   metric = "MiB a mount"
	holderMemory  metric = "MiB of that in its holder"
	addedCPU      metric = "% of a core more than with no mounts"
	addedResident metric = "MiB more than with no mounts"
)

func nodePeak(name string) metric { return metric(name+", ") + peakMemory }

func fleetRow() row {
	return row{
		id: "fleet", title: "3 nodes, 200 client mounts append 128 B records, each to its own log, then all to one",
		metrics:    []metric{ownRate, ownTail, sharedRate, sharedTail, nodePeak("n1"), nodePeak("n2"), nodePeak("n3"), mountMemory, holderMemory},
		maxRounds:  fleetRounds,
		contenders: []contender{onFleet(prepareFleet)},
	}
}

func idleFleetRow() row {
	return row{
		id: "fleet-idle", title: "3 nodes, 200 idle client mounts; the worst node",
		metrics: []metric{idleCPU, addedCPU, residentMemory, addedResident, mountMemory, holderMemory},
		// These are the shares of 200 mounts in the 5% and 200 MiB that 500 may cost.
		targets:    []target{atMost(addedCPU, 2), atMost(addedResident, 80)},
		maxRounds:  fleetRounds,
		contenders: []contender{onFleet(prepareIdleFleet)},
	}
}

// onFleet makes a contender whose client mounts give way to the nodes. Real hosts have cores of their own,
// but here an equal share for each process would leave the nodes a hundredth of the machine.
func onFleet(prepare func(*stage, *cluster.Cluster) (turn, error)) contender {
	return contender{"tlogfs", func(s *stage) (turn, error) {
		c, err := s.startCluster(cluster.Config{
			Nodes:           3,
			ConfigureClient: func(host *cluster.Node) { host.Prefix = []string{"nice", "-n", "19"} },
		})
		if err != nil {
			return nil, err
		}
		return prepare(s, c)
	}}
}

func prepareFleet(s *stage, c *cluster.Cluster) (turn, error) {
	// Every mount hears of every new name, and that work would spill into the turns. So all logs are made first, and stay.
	type logNames struct{ own, shared []string }
	turns := min(s.rounds, fleetRounds)
	if s.profileDir != "" {
		turns++
	}
	rounds := make([]logNames, turns)
	for i := range rounds {
		own, ownErr := createNames(s, c, s.scaled(fleetHosts))
		shared, sharedErr := createNames(s, c, 1)
		if err := errors.Join(ownErr, sharedErr); err != nil {
			return nil, err
		}
		rounds[i] = logNames{own, shared}
	}
	return func() (sample, error) {
		if len(rounds) == 0 {
			return sample{}, errors.New("the fleet has no logs left for another turn")
		}
		names := rounds[0]
		rounds = rounds[1:]
		own, err := appendFromFleet(c, names.own, fleetTurns*s.duration)
		if err != nil {
			return sample{}, err
		}
		one, err := appendFromFleet(c, names.shared, fleetTurns*s.duration)
		if err != nil {
			return sample{}, err
		}
		values, memoryErr := memoryOfAMount(c.Clients)
		nodes, usageErr := usages(c)
		if err := errors.Join(memoryErr, usageErr); err != nil {
			return sample{}, err
		}
		values[ownRate], values[ownTail] = own.Values[recordRate], own.Values[tailLatency]
		values[sharedRate], values[sharedTail] = one.Values[recordRate], one.Values[tailLatency]
		for i, usage := range nodes {
			values[nodePeak(c.Nodes[i].Name)] = float64(usage.PeakRSSBytes) / mib
		}
		return sample{Values: values}, nil
	}, startFleet(s, c)
}

// createNames creates logs through a member's mount.
func createNames(s *stage, c *cluster.Cluster, count int) ([]string, error) {
	names := make([]string, count)
	return names, inParallel(count, func(i int) error {
		names[i] = s.newName()
		_, err := createLed(c, file{path: c.Nodes[0].Path(names[i])})
		return err
	})
}

// startFleet starts the client mounts and has each append once, which shows that it works.
func startFleet(s *stage, c *cluster.Cluster) error {
	names, err := createNames(s, c, 1)
	if err != nil {
		return err
	}
	if err := s.startHosts(c, s.scaled(fleetHosts)); err != nil {
		return err
	}
	_, err = appendFromFleet(c, names, 0)
	return err
}

// appendFromFleet spreads a writer on each client mount over empty logs, and reads those back through a member's mount.
func appendFromFleet(c *cluster.Cluster, names []string, length time.Duration) (sample, error) {
	l := load{writers: len(c.Clients), logs: len(names), size: smallRecord}
	var onHosts, onMember []log
	for i, host := range c.Clients {
		onHosts = append(onHosts, file{path: host.Path(names[i%len(names)])})
	}
	for _, name := range names {
		onMember = append(onMember, file{path: c.Nodes[0].Path(name)})
	}
	result, err := l.run(onHosts, forDuration(length))
	if err != nil {
		return sample{}, err
	}
	// The mounts go on raising inotify events for a while, which must not count against what comes next.
	time.Sleep(quiesceTime)
	return result.sample(), l.check(onMember, result.written)
}

func prepareIdleFleet(s *stage, c *cluster.Cluster) (turn, error) {
	time.Sleep(quiesceTime)
	alone, err := watchIdle(c)
	if err != nil {
		return nil, err
	}
	return func() (sample, error) {
		nodes, idleErr := watchIdle(c)
		values, memoryErr := memoryOfAMount(c.Clients)
		if err := errors.Join(idleErr, memoryErr); err != nil {
			return sample{}, err
		}
		for i, node := range nodes {
			values[idleCPU] = max(values[idleCPU], node.percentOfCore)
			values[addedCPU] = max(values[addedCPU], node.percentOfCore-alone[i].percentOfCore)
			values[residentMemory] = max(values[residentMemory], float64(node.RSSBytes)/mib)
			values[addedResident] = max(values[addedResident], float64(node.RSSBytes-alone[i].RSSBytes)/mib)
		}
		return sample{Values: values}, nil
	}, startFleet(s, c)
}

// memoryOfAMount returns the mean proportional set size of a daemon with its holder, and of the holder alone.
func memoryOfAMount(hosts []*cluster.Node) (map[metric]float64, error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	holders := map[string]int{}
	for _, p := range all {
		// A process that has ended since the listing has no arguments.
		if args, _ := p.CmdLine(); len(args) == 3 && args[1] == "hold" {
			holders[args[2]] = p.PID
		}
	}
	values := map[metric]float64{}
	for _, host := range hosts {
		holderPID, ok := holders[host.Mount]
		if !ok {
			return nil, fmt.Errorf("no process holds %s", host.Mount)
		}
		daemon, daemonErr := proportionalMiB(host.PID())
		holder, holderErr := proportionalMiB(holderPID)
		if err := errors.Join(daemonErr, holderErr); err != nil {
			return nil, err
		}
		values[mountMemory] += (daemon + holder) / float64(len(hosts))
		values[holderMemory] += holder / float64(len(hosts))
	}
	return values, nil
}

func proportionalMiB(pid int) (float64, error) {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	memory, err := p.ProcSMapsRollup()
	return float64(memory.Pss) / mib, err
}
