package faults

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

var auditDays = flag.Int("audit-days", 10, "how many days, of a second each, the audit job runs for")

const (
	day            = time.Second
	auditLocal     = 2 * day
	auditKept      = 5 * day
	auditDir       = "audit"
	auditLog       = "audit/all.log"
	auditLineBytes = 1000
)

// auditJob is the job that leads docs/series.md, and all that its writers and readers have seen.
type auditJob struct {
	t *testing.T
	*cluster.Cluster

	mu sync.Mutex
	// acknowledged has each line that was written, with when its write began, or the zero time if that failed.
	acknowledged map[string]time.Time

	// Each of the rest belongs to one goroutine.
	cronBatches map[uint64][]byte // by first record
	lastRecords map[string]time.Time
	samples     []seriesSample
	expired     int
}

// seriesSample is one whole read of the series.
type seriesSample struct {
	began, ended time.Time
	text         []byte
}

func TestTheAuditJobRunsByItselfWhileLeadersAreKilled(t *testing.T) {
	t.Parallel()
	j := &auditJob{
		t: t, Cluster: cluster.ForTest(t, cluster.Config{Nodes: 3}),
		acknowledged: map[string]time.Time{}, cronBatches: map[uint64][]byte{}, lastRecords: map[string]time.Time{},
	}
	there, n := cluster.ForTest(t, cluster.Config{}).Nodes[0], j.Nodes[0]
	cluster.Must(t, os.Mkdir(n.Path(auditDir), 0o755))
	cluster.SetAttrs(t, n.Path(auditDir), "rotate.every="+day.String(), "archive-on-close=default",
		"archive.after="+auditLocal.String(), "expire.after="+auditKept.String(), "protect="+auditKept.String())
	makeLog(t, n.Path(auditLog), "pointer.cron=start", "pointer.indexer=start", "pointer.mirror=start")

	batches := filepath.Join(j.Dir, "batches")
	cluster.Must(t, os.Mkdir(batches, 0o755))
	j.startClient("consume", auditLog, "--pointer", "indexer", "--follow", "--", "sh", "-c", `cat >"$0/$TLOGFS_FIRST"; sleep 0.2`, batches)
	j.startClient("mirror", auditLog, "copy", "--pointer", "mirror", "--to-socket", there.Socket())

	var writers, readers sync.WaitGroup
	writing, stopWriting := context.WithCancel(t.Context())
	reading, stopReading := context.WithCancel(t.Context())
	defer func() { stopWriting(); stopReading(); writers.Wait(); readers.Wait() }()
	for _, n := range j.Nodes {
		writers.Go(func() { j.write(writing, n) })
	}
	readers.Go(func() { j.onEachNodeInTurn(reading, 300*time.Millisecond, j.runCron) })
	readers.Go(func() { j.onEachNodeInTurn(reading, 100*time.Millisecond, j.watchExpiry) })
	readers.Go(func() { j.onEachNodeInTurn(reading, day, j.readSeries) })

	kills := 0
	for end := time.Now().Add(time.Duration(*auditDays) * day); time.Now().Before(end); kills++ {
		// Leaders die at any time of day, and most often around midnight.
		time.Sleep(time.Until(time.Now().Truncate(day).Add(2*day + time.Duration(kills*kills%23)*time.Millisecond)))
		var leader *cluster.Node
		cluster.Eventually(t, func() (err error) {
			leader, err = j.Leader(n.Path(auditLog))
			return err
		})
		leader.Kill()
		cluster.Must(t, leader.Start())
		cluster.Eventually(t, j.diskHoldsOnlyRecentDays)
	}
	stopWriting()
	writers.Wait()
	cluster.Eventually(t, j.allHasExpired)
	stopReading()
	readers.Wait()

	all := j.joinBatches("the cron consumer", j.cronBatches)
	j.checkLines(all)
	if !bytes.Equal(j.joinBatches("consume", readBatches(t, batches)), all) {
		t.Error("the two consumers have read different lines")
	}
	cluster.Eventually(t, cluster.Holds(there.Path("copy@series"), string(all)))
	j.checkSamples(all)
	t.Logf("%d lines, %d logs expired, %d leaders killed, %d reads of the series", len(all)/auditLineBytes, j.expired, kills, len(j.samples))
	if j.expired == 0 || len(j.samples) == 0 {
		t.Error("too little has happened")
	}
}

// startClient starts a command that reaches any node.
func (j *auditJob) startClient(command string, args ...string) {
	var addresses []string
	for _, n := range j.Nodes {
		addresses = append(addresses, n.Address())
	}
	line := []string{j.Nodes[0].Binary, command, "--server", strings.Join(addresses, ","), "--certs", j.Certs, "--name", "n1"}
	process, err := j.Group().Start(command, append(line, args...), nil)
	cluster.Must(j.t, err)
	j.t.Cleanup(func() {
		if !process.Running() {
			j.t.Errorf("%s has exited: %s", command, process.Output())
		}
	})
}

// onEachNodeInTurn repeats an action, which fails while its node is down.
func (j *auditJob) onEachNodeInTurn(ctx context.Context, pause time.Duration, action func(*cluster.Node) error) {
	for turn := 0; cluster.Sleep(ctx, pause); turn++ {
		_ = action(j.Nodes[turn%len(j.Nodes)])
	}
}

// write keeps the log open, and opens it again only after an error.
func (j *auditJob) write(ctx context.Context, n *cluster.Node) {
	for number := 0; cluster.Sleep(ctx, 20*time.Millisecond); {
		file, err := os.OpenFile(n.Path(auditLog), os.O_WRONLY|os.O_APPEND, 0)
		if err != nil {
			continue
		}
		for ; err == nil && cluster.Sleep(ctx, 10*time.Millisecond); number++ {
			line, began := fmt.Sprintf("%s %0*d\n", n.Name, auditLineBytes-len(n.Name)-2, number), time.Now()
			if _, err = file.WriteString(line); err != nil {
				began = time.Time{}
			}
			j.mu.Lock()
			j.acknowledged[line] = began
			j.mu.Unlock()
		}
		_ = file.Close() // It fails if the node has been killed.
	}
}

// runCron does what the consumer in docs/recipes.md does.
func (j *auditJob) runCron(n *cluster.Node) error {
	log := n.Path(auditLog)
	from, err := cluster.GetAttr(log, "pointer.cron")
	if err != nil {
		return err
	}
	next, err := cluster.GetAttr(log, "next")
	if err != nil || next == from {
		return err
	}
	text, err := os.ReadFile(log + "@pointer=cron,before=" + next)
	if err != nil {
		return err
	}
	first, _ := strconv.ParseUint(from, 10, 64)
	j.cronBatches[first] = text
	return cluster.SetAttr(log, "pointer.cron", from+":"+next)
}

// watchExpiry requires that no log goes before its last record is old enough.
func (j *auditJob) watchExpiry(n *cluster.Node) error {
	entries, err := os.ReadDir(n.Path(auditDir))
	if err != nil {
		return err
	}
	for name, last := range j.lastRecords {
		if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == name }) {
			continue
		}
		if age := time.Since(last); age < auditKept {
			j.t.Errorf("%s has gone, and its last record is only %v old", name, age)
		}
		delete(j.lastRecords, name)
		j.expired++
	}
	for _, entry := range entries {
		if _, known := j.lastRecords[entry.Name()]; known || entry.Name() == filepath.Base(auditLog) {
			continue
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if info.Size() == 0 {
			j.t.Errorf("%s was rotated with no records", entry.Name())
		}
		j.lastRecords[entry.Name()] = info.ModTime()
	}
	return nil
}

func (j *auditJob) readSeries(n *cluster.Node) error {
	began := time.Now()
	text, err := os.ReadFile(n.Path(auditLog + "@series"))
	if err == nil && len(text) > 0 {
		j.samples = append(j.samples, seriesSample{began, time.Now(), text})
	}
	return err
}

// diskHoldsOnlyRecentDays compares each node's segments with the lines of the days that stay local, of today, and of one more.
func (j *auditJob) diskHoldsOnlyRecentDays() error {
	limit := int64(128 << 10) // for the checkpoints of archived logs
	j.mu.Lock()
	for _, began := range j.acknowledged {
		if time.Since(began) < auditLocal+2*day {
			limit += auditLineBytes * 5 / 4
		}
	}
	j.mu.Unlock()
	for _, n := range j.Nodes {
		if used := recordBytesOnDisk(n); used > limit {
			return fmt.Errorf("the logs on %s take %d bytes, and should take at most %d", n.Name, used, limit)
		}
	}
	return nil
}

// recordBytesOnDisk adds up a node's segments, but for the catalogue's.
func recordBytesOnDisk(n *cluster.Node) (total int64) {
	paths, _ := filepath.Glob(filepath.Join(n.Data, "logs", "*.tlog"))
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && !strings.HasPrefix(info.Name(), "0000000000000000-") {
			total += info.Size()
		}
	}
	return total
}

func (j *auditJob) allHasExpired() error {
	n := j.Nodes[0]
	status, err := cluster.StatusOf(n.Path(auditLog))
	if err != nil || status.Size > 0 {
		return fmt.Errorf("the newest log is %+v: %w", status, err)
	}
	if logs, err := os.ReadDir(n.Path(auditDir)); err != nil || len(logs) != 1 {
		return fmt.Errorf("the logs are %v, and the pointers %+v: %w", logs, status.Pointers, err)
	}
	// The receipts for the last expiries stay until the next, and are plain files.
	if archives, err := os.ReadDir(filepath.Join(j.Dir, "archive")); err != nil || len(archives) == 0 || slices.ContainsFunc(archives, fs.DirEntry.IsDir) {
		return fmt.Errorf("the archives are %v: %w", archives, err)
	}
	return j.diskHoldsOnlyRecentDays()
}

func readBatches(t *testing.T, dir string) map[uint64][]byte {
	entries, err := os.ReadDir(dir)
	cluster.Must(t, err)
	batches := map[uint64][]byte{}
	for _, entry := range entries {
		first, err := strconv.ParseUint(entry.Name(), 10, 64)
		cluster.Must(t, err)
		batches[first], err = os.ReadFile(filepath.Join(dir, entry.Name()))
		cluster.Must(t, err)
	}
	return batches
}

// joinBatches requires that no record lies between a consumer's batches. They overlap where a move of its pointer arrived late.
func (j *auditJob) joinBatches(consumer string, batches map[uint64][]byte) (all []byte) {
	for _, first := range slices.Sorted(maps.Keys(batches)) {
		if first*auditLineBytes > uint64(len(all)) {
			j.t.Fatalf("%s has missed the records from %d to %d", consumer, len(all)/auditLineBytes, first)
		}
		all = append(all[:first*auditLineBytes], batches[first]...)
	}
	return all
}

// checkLines requires each line that was acknowledged once, no other line twice, and each writer's lines in order.
func (j *auditJob) checkLines(all []byte) {
	missing, latest := maps.Clone(j.acknowledged), map[string]string{}
	for line := range strings.Lines(string(all)) {
		writer, _, _ := strings.Cut(line, " ")
		if _, written := missing[line]; !written || line <= latest[writer] && !missing[line].IsZero() {
			j.t.Fatalf("a line of %s that ends in %q is repeated, out of order or made up", writer, line[max(0, len(line)-10):])
		}
		delete(missing, line)
		latest[writer] = max(latest[writer], line)
	}
	maps.DeleteFunc(missing, func(_ string, began time.Time) bool { return began.IsZero() })
	if len(missing) > 0 || len(latest) != len(j.Nodes) {
		j.t.Errorf("%d lines are missing, and %d writers were heard", len(missing), len(latest))
	}
}

// checkSamples requires that each read of the series was one stretch of it, and left out nothing that had still to be kept.
func (j *auditJob) checkSamples(all []byte) {
	for _, sample := range j.samples {
		start := bytes.Index(all, sample.text)
		if start < 0 {
			j.t.Fatalf("the %d bytes that were read at %v are no part of the series", len(sample.text), sample.began)
		}
		for line := range strings.Lines(string(all[:start])) {
			if age := sample.ended.Sub(j.acknowledged[line]); age < auditKept {
				j.t.Fatalf("the read at %v lacks a line that was only %v old", sample.began, age)
			}
		}
	}
}

func TestATimedProtectHoldsForALogThatLostItsMajority(t *testing.T) {
	t.Parallel()
	c := cluster.ForTest(t, cluster.Config{Nodes: 5})
	first := c.Nodes[0].Path("log")
	makeLog(t, first, "protect=1h")
	cluster.Must(t, cluster.AppendTo(first, "text"))
	awaitCopies(t, c, c.Nodes[0], "log", 3)
	holders := strings.Split(cluster.Attr(t, first, "nodes"), ",")
	for _, name := range holders[:2] {
		c.Node(name).Kill()
	}
	for _, name := range holders[:2] {
		cluster.Must(t, errors.Join(c.Node(name).Wipe(), c.Node(name).Start()))
	}
	for _, n := range c.Nodes {
		_, err := n.CLI("rm", "log")
		cluster.WantText(t, err, "protect=1h holds")
	}
	cluster.Must(t, cluster.Holds(c.Node(holders[2]).Path("log@local"), "text")())
}
