package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// TestPolicies has the cluster rotate, archive and expire one series by itself, under the same faults.
func TestPolicies(t *testing.T) {
	forPlans(t, 60, chooseTimedPlan, func(r *run) {
		s := &policySeries{run: r, parts: map[engine.ID]*policyPart{}, fates: map[string]error{}}
		if r.eventually("setting the policies", s.create) {
			s.storm()
			s.heal()
		}
	})
}

const seriesName = "audit"

// policySeries is what is known of a series that only its settings act on.
type policySeries struct {
	*run
	timed bool // it has rotate.every
	keep  time.Duration

	mu    sync.Mutex
	fates map[string]error // of each record's append

	// Only the consumer uses the rest.
	parts   map[engine.ID]*policyPart
	records []string // by number
	latest  time.Time
}

type policyPart struct {
	name string
	// last is the time of the last record that the consumer has read in it.
	last time.Time
}

func (s *policySeries) create() error {
	d, p := s.dice("policies"), s.nodes[0].running()
	s.timed = !d.oneIn(3)
	s.keep = pick(d, time.Second, 3*time.Second)
	settings := []string{"expire.after=" + s.keep.String(), "framing=write"}
	if s.timed {
		settings = append(settings, "rotate.every=1s")
	}
	if !s.timed || d.oneIn(2) {
		settings = append(settings, "rotate.bytes=4096")
	}
	if !d.oneIn(3) {
		settings = append(settings, "archive-on-close=default", "archive.after="+pick(d, "0", "500ms"))
	}
	s.log("the settings are %v", settings)
	log, err := asRoot(p.engine).Create(p.ctx, seriesName, 0o644)
	if err != nil {
		return err
	}
	for _, setting := range append(settings, "pointer.p=start") {
		name, value, _ := strings.Cut(setting, "=")
		if err := log.Set(p.ctx, name, value); err != nil {
			return err
		}
	}
	if !d.oneIn(3) {
		return nil
	}
	s.keep += time.Second
	if log, err = p.engine.Session().FindID(p.ctx, log.ID, engine.FindOptions{}); err != nil { // Only the operator may set it.
		return err
	}
	return log.Set(p.ctx, "protect", s.keep.String())
}

func (s *policySeries) storm() {
	var actors sync.WaitGroup
	end := time.Now().Add(s.Length)
	repeat := func(number int, longestPause time.Duration, do func(*client)) {
		actors.Go(func() {
			for c := s.newClient(number); time.Now().Before(end); time.Sleep(c.dice.duration(0, longestPause)) {
				if c.move() {
					do(c)
				}
			}
		})
	}
	for i := range 3 {
		repeat(i, 400*time.Millisecond, s.write)
	}
	repeat(3, time.Second, func(c *client) { _ = s.consume(c) })
	s.injectFaults(end)
	s.endFaults()
	actors.Wait()
}

// write appends a few records through one handle, which has to follow the rotations.
func (s *policySeries) write(c *client) {
	var w *engine.Writer
	_, err := c.do("open", func(ctx context.Context, e *engine.Engine) error {
		file, err := asRoot(e).Find(ctx, seriesName, engine.FindOptions{})
		if err == nil {
			w, err = file.OpenWriter(ctx, engine.WriterOptions{})
		}
		return err
	})
	if w != nil {
		defer w.Close(c.via.ctx)
	}
	for i := 0; err == nil && i < 8; i++ {
		record := fmt.Sprintf("%s %-*d\n", c.label, c.dice.IntN(600), c.history.tick())
		_, err = c.do("append "+strings.TrimSpace(record), func(ctx context.Context, _ *engine.Engine) error { return w.Append(ctx, []byte(record)) })
		if err != nil && !errcode.Uncertain(err) && !errors.Is(err, errcode.NoSpace) {
			s.fail("error: an append to the series: %v", err)
		}
		s.mu.Lock()
		s.fates[record] = err
		s.mu.Unlock()
		time.Sleep(c.dice.duration(0, 100*time.Millisecond))
	}
}

// consume checks the names, reads the records that are new, and moves the pointer past them.
func (s *policySeries) consume(c *client) error {
	_, err := c.do("consume", func(ctx context.Context, e *engine.Engine) error {
		top, err := asRoot(e).FindID(ctx, meta.Root, engine.FindOptions{})
		if err != nil {
			return err
		}
		entries, err := top.List(ctx)
		if err != nil || ctx.Err() != nil {
			return cmp.Or(err, errDied)
		}
		slices.SortFunc(entries, func(a, b meta.Entry) int { return cmp.Compare(a.ID, b.ID) })
		s.checkNames(entries)
		for i, entry := range entries {
			if i+1 < len(entries) && entries[i+1].Start <= uint64(len(s.records)) {
				continue
			}
			if err := s.read(ctx, e, entry); err != nil {
				return err
			}
		}
		file, err := findLog(ctx, e, entries[len(entries)-1].ID, false)
		if err != nil {
			return err
		}
		return file.SetPointer(ctx, "p", fmt.Sprint(len(s.records)))
	})
	return err
}

// checkNames requires that the logs sort by name as they do by age, that none was rotated empty, and that none has gone early.
func (s *policySeries) checkNames(entries []meta.Entry) {
	for i, entry := range entries {
		if s.parts[entry.ID] == nil {
			s.parts[entry.ID] = &policyPart{}
		}
		s.parts[entry.ID].name = entry.Name
		switch newest := i == len(entries)-1; {
		case newest != (entry.Name == seriesName):
			s.fail("names: the logs are %v", entries)
		case newest:
		case i > 0 && entries[i-1].Name >= entry.Name:
			s.fail("names: %s came before %s", entries[i-1].Name, entry.Name)
		case entries[i+1].Start == entry.Start:
			s.fail("empty: %s was rotated with no records", entry.Name)
		}
	}
	for id, part := range s.parts {
		if slices.ContainsFunc(entries, func(e meta.Entry) bool { return e.ID == id }) {
			continue
		}
		if age := time.Since(part.last); age < s.keep {
			s.fail("early: %s has gone, and its last record is only %v old", part.name, age)
		}
		delete(s.parts, id)
	}
}

func (s *policySeries) read(ctx context.Context, e *engine.Engine, entry meta.Entry) error {
	if entry.Start > uint64(len(s.records)) {
		s.fail("gap: the consumer is at record %d, and the next log begins at %d", len(s.records), entry.Start)
	}
	file, err := findLog(ctx, e, entry.ID, false)
	if err != nil {
		return err
	}
	reader, err := file.OpenReader(ctx, engine.View{From: new(tlog.AtRecord(uint64(len(s.records))))})
	if err != nil {
		return err
	}
	defer reader.Close()
	for {
		record, err := reader.Next(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		s.records = append(s.records, string(record.Data))
		stamp := time.Unix(0, record.Time)
		s.checkStamp(entry.Name, stamp, s.latest)
		s.parts[entry.ID].last, s.latest = stamp, stamp
	}
}

// heal requires that all that is due happens, that it leaves nothing behind, and that the consumer has missed nothing.
func (s *policySeries) heal() {
	c := s.newClient(9)
	healed := s.eventually("the nodes", func() error { return s.awaitNodes(s.nodes) }) && s.eventually("expiry", func() error {
		if !c.move() {
			return errors.New("a node is down")
		}
		if err := s.consume(c); err != nil {
			return err
		}
		return s.checkNothingDue(c)
	})
	if !healed {
		return
	}
	seen := map[string]bool{}
	for _, record := range s.records {
		if err, sent := s.fates[record]; seen[record] || !sent || err != nil && !errcode.Uncertain(err) {
			s.fail("extra: %.20q was read, twice: %v, after %v", record, seen[record], err)
		}
		seen[record] = true
	}
	for record, err := range s.fates {
		if err == nil && !seen[record] {
			s.fail("lost: %.20q", record)
		}
	}
}

func (s *policySeries) checkNothingDue(c *client) error {
	if len(s.parts) > 1 {
		return fmt.Errorf("%d logs are left", len(s.parts))
	}
	for id := range s.parts {
		status, err := c.status(id)
		if err != nil {
			return err
		}
		if status.State != "open" || status.Size >= 4096 || s.timed && status.Size > 0 || status.Next != uint64(len(s.records)) {
			return fmt.Errorf("the newest log is %+v", *status)
		}
		if err := c.checkSegments(map[engine.ID][]string{id: status.Nodes}); err != nil {
			return err
		}
	}
	// The receipts for the last expiries stay until the next, and are plain files.
	if left, err := os.ReadDir(strings.TrimPrefix(s.archiveRoot, "file://")); err != nil || slices.ContainsFunc(left, os.DirEntry.IsDir) {
		return errors.Join(fmt.Errorf("the archive root has %v", left), err)
	}
	return nil
}
