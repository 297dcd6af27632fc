// Package sim tests whole clusters in one process, on virtual time.
//
// A seed chooses a plan, a workload and a series of faults. Real engines run on
// disks that can lose power and a network that can lose frames, while clients
// record all they ask and are told. Then the faults end, the cluster must
// recover, and the history must be one that a single copy could have produced.
//
// Some clients work through mounts, of members and of hosts, which outlive their daemons.
//
//	scripts/simulate.sh /tmp/failures 1 10000
//	go test ./integration/sim -first 1234 -seeds 1 -count 20 -trace
//
// A seed does not fix the order in which goroutines run, nor Raft's election
// timeouts, so one that has failed may need several runs to fail again.
package sim
