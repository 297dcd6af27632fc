package sim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	// A node trusts its own clock within a second of the median.
	stampLead = time.Second
	// A heartbeat that the network delays makes a right clock seem late too.
	stampLag = stampLead + longestDelay + 100*time.Millisecond
)

// TestAgeing has records removed by age, and protected from rm, while a minority of the clocks are wrong.
func TestAgeing(t *testing.T) {
	forPlans(t, 40, chooseTimedPlan, func(r *run) {
		logs := r.createAgeingLogs(r.dice("ageing").duration(time.Second, 4*time.Second))
		var actors sync.WaitGroup
		end := time.Now().Add(r.Length)
		for i, l := range logs {
			actors.Go(func() {
				for c := r.newClient(i); time.Now().Before(end); time.Sleep(c.dice.duration(0, 200*time.Millisecond)) {
					if c.move() {
						_ = pick(c.dice, l.append, l.append, l.inspect, l.remove)(c)
					}
				}
			})
		}
		r.injectFaults(end)
		r.endFaults()
		actors.Wait()
		if r.eventually("the nodes", func() error { return r.awaitNodes(r.nodes) }) {
			for _, l := range logs {
				l.awaitEmpty()
			}
		}
	})
}

func threeNodes(dice) plan {
	return plan{Founders: 3, Replicas: 3, Ruin: wipe, FailureGrace: time.Hour, WriteTimeout: 8 * time.Second, SegmentBytes: 1 << 10}
}

// Of two clocks a node takes the later only if the earlier is behind the catalogue, which a wrong clock must not have taken ahead.
func TestAClockThatWasAheadAtTheFoundingLosesATie(t *testing.T) {
	forPlans(t, 1, threeNodes, func(r *run) {
		for _, n := range r.nodes {
			n.cutPower(0, 0)
			n.change(func() { n.wiped = true })
		}
		r.nodes[0].clock.wrong.Store(&clockError{at: time.Now(), skew: 48 * time.Hour})
		if !r.eventually("founding", r.found) {
			return
		}
		l := r.createAgeingLogs(time.Hour)[0]
		r.nodes[2].kill(time.Hour)
		r.nodes[1].kill(0)
		r.nodes[0].kill(0)
		c := r.newClient(0)
		if r.eventually("the nodes", func() error { return r.awaitNodes(r.nodes[:2]) }) {
			c.via = r.nodes[1].running()
			r.eventually("an append", func() error { return l.append(c) })
		}
	})
}

// Each life of a machine is a member with an id of its own. Only the last may count towards the cluster's time.
func TestAWrongClockCountsOnceHoweverOftenItsNodeIsWiped(t *testing.T) {
	forPlans(t, 2, threeNodes, func(r *run) {
		wrong := r.nodes[2]
		wrong.clock.wrong.Store(&clockError{at: time.Now(), skew: [...]time.Duration{-48 * time.Hour, 48 * time.Hour}[r.seed%2]})
		logs := r.createAgeingLogs(time.Hour)
		c := r.newClient(0)
		for range 4 {
			wrong.cutPower(0, 2*time.Second)
			wrong.change(func() { wrong.wiped = true })
			if !r.eventually("the nodes", func() error { return r.awaitNodes(r.nodes) }) {
				return
			}
			time.Sleep(2 * time.Second)
			for _, l := range logs {
				r.eventually(l.name, func() error {
					c.move()
					return errors.Join(l.append(c), l.inspect(c), l.remove(c))
				})
			}
		}
	})
}

// ageingLog is a log whose records must be kept for a time. One client uses it.
type ageingLog struct {
	*run
	name      string
	keep      time.Duration
	protected bool

	stamps  map[uint64]time.Time // of the records that have been read and were kept when last seen
	latest  time.Time
	unread  uint64
	emptied bool // it had no records when last seen, or has been deleted
}

// createAgeingLogs returns one log that retain.age trims, and one that only protect keeps from being trimmed and deleted.
func (r *run) createAgeingLogs(keep time.Duration) []*ageingLog {
	logs := []*ageingLog{{name: "aged"}, {name: "protected", protected: true}}
	p := r.nodes[0].running()
	for _, l := range logs {
		l.run, l.keep, l.stamps = r, keep.Truncate(time.Second), map[uint64]time.Time{}
		file, err := p.engine.Session().Create(p.ctx, l.name, 0o644)
		switch {
		case err != nil:
		case l.protected:
			err = errors.Join(file.Set(p.ctx, "retain.records", "1"), file.Set(p.ctx, "protect", l.keep.String()))
		default:
			err = file.Set(p.ctx, "retain.age", l.keep.String())
		}
		if err != nil {
			r.fail("error: creating %s: %v", l.name, err)
		}
	}
	return logs
}

// append appends a record, and checks its stamp.
func (l *ageingLog) append(c *client) error {
	sent := time.Now()
	var number uint64
	_, err := c.do("append to "+l.name, func(ctx context.Context, e *engine.Engine) error {
		file, err := asRoot(e).Find(ctx, l.name, engine.FindOptions{})
		if err != nil {
			return err
		}
		w, err := file.OpenWriter(ctx, engine.WriterOptions{})
		if err != nil {
			return err
		}
		defer w.Close(ctx)
		number, err = w.StartBatch(ctx, engine.NewBatch(make([]byte, 1+c.dice.IntN(600)))).Wait()
		return err
	})
	if err != nil {
		return err
	}
	// A node that has heard as many wrong clocks as right ones cannot tell which are which.
	outvoted := l.steadySince().Before(sent.Add(-time.Second))
	err = l.inspect(c)
	if stamp, read := l.stamps[number]; read && outvoted && stamp.Before(sent.Add(-stampLag)) {
		l.fail("early: record %d of %s is stamped %v before it was sent", number, l.name, sent.Sub(stamp))
	}
	return err
}

// inspect reads the new records, and requires that those which have gone were old enough by a right clock.
func (l *ageingLog) inspect(c *client) error {
	_, err := c.do("inspect "+l.name, func(ctx context.Context, e *engine.Engine) error {
		file, err := asRoot(e).Find(ctx, l.name, engine.FindOptions{})
		if errors.Is(err, errcode.NotFound) && ctx.Err() == nil {
			l.checkGone(l.unread)
			l.emptied = true
			return nil
		}
		if err != nil {
			return err
		}
		info, err := file.Stat(ctx)
		if err != nil {
			return err
		}
		l.checkGone(info.First.Record)
		l.emptied = info.First == info.Next
		return l.read(ctx, file, max(l.unread, info.First.Record))
	})
	return err
}

func (l *ageingLog) checkGone(before uint64) {
	for number, stamp := range l.stamps {
		if number >= before {
			continue
		}
		if age := time.Since(stamp); age < l.keep {
			l.fail("early: record %d of %s has gone, and is only %v old", number, l.name, age)
		}
		delete(l.stamps, number)
	}
}

func (l *ageingLog) read(ctx context.Context, file *engine.File, from uint64) error {
	reader, err := file.OpenReader(ctx, engine.View{From: new(tlog.AtRecord(from))})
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
		stamp := time.Unix(0, record.Time)
		l.checkStamp(l.name, stamp, l.latest)
		l.stamps[record.Record], l.latest, l.unread = stamp, stamp, record.Record+1
	}
}

// checkStamp requires that commit times never go back, and that one wrong clock cannot take them ahead.
func (r *run) checkStamp(log string, stamp, previous time.Time) {
	if stamp.Before(previous) {
		r.fail("time: a record of %s is %v older than the one before", log, previous.Sub(stamp))
	}
	if lead := time.Until(stamp); lead > stampLead && r.WrongClocks < 2 {
		r.fail("time: a record of %s is stamped %v ahead", log, lead)
	}
}

// remove tries to delete the log, if that has records for protect to hold.
func (l *ageingLog) remove(c *client) error {
	if !l.protected || l.unread == 0 {
		return nil
	}
	_, _ = c.do("remove "+l.name, func(ctx context.Context, e *engine.Engine) error { return asRoot(e).Remove(ctx, l.name) })
	return l.inspect(c)
}

// awaitEmpty requires that a wrong clock does not keep the records for ever.
func (l *ageingLog) awaitEmpty() {
	c := l.newClient(9)
	l.eventually("emptying "+l.name, func() error {
		if !c.move() {
			return errors.New("a node is down")
		}
		if err := errors.Join(l.inspect(c), l.remove(c)); err != nil || l.emptied {
			return err
		}
		return fmt.Errorf("it has records with the stamps %v", l.stamps)
	})
}
