package controller

import (
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	// The cluster's clock can jump, so it is read at least this often while an alarm is set.
	maxAlarmSleep = time.Minute
	// Work that stays due is looked at ever less often, down to this.
	maxRetryPause = time.Minute
	// A log whose archive waits for its predecessor's is told when that is done. It asks only in case that message is lost, at least this often.
	maxAskPause = time.Hour
)

// alarms says when to look at logs whose work lies in the future. It is all that such a log costs meanwhile.
// Times are the cluster's, in Unix nanoseconds. Only the maintainer's goroutine uses it.
type alarms struct {
	at map[tlog.ID]int64
	// earliest is no later than any alarm.
	earliest int64
	// overdueSince is when each log that is being retried was first seen to be due.
	overdueSince map[tlog.ID]time.Time
	// waitingSince is when each log was first seen to wait for its predecessor's archive.
	waitingSince map[tlog.ID]time.Time
}

func newAlarms() *alarms {
	return &alarms{at: map[tlog.ID]int64{}, earliest: logstate.Never, overdueSince: map[tlog.ID]time.Time{}, waitingSince: map[tlog.ID]time.Time{}}
}

// set replaces a log's alarm. With logstate.Never it removes it.
func (a *alarms) set(log tlog.ID, at int64) {
	delete(a.at, log)
	if at != logstate.Never {
		a.at[log] = at
		a.earliest = min(a.earliest, at)
	}
}

// forget removes all that is known of a log.
func (a *alarms) forget(log tlog.ID) {
	delete(a.at, log)
	delete(a.overdueSince, log)
	delete(a.waitingSince, log)
}

// nextAsk returns when a log that waits for its predecessor's archive is to ask about it again. The pause grows with
// the wait, because a backlog of n logs would otherwise cost n questions at each of n turns.
func (a *alarms) nextAsk(log tlog.ID, now int64, waiting bool) int64 {
	if !waiting {
		delete(a.waitingSince, log)
		return logstate.Never
	}
	return now + growingPause(a.waitingSince, log, maxAskPause)
}

// growingPause returns an eighth of the time since a log was first seen, which it notes.
func growingPause(since map[tlog.ID]time.Time, log tlog.ID, longest time.Duration) int64 {
	if since[log].IsZero() {
		since[log] = time.Now()
	}
	return int64(min(max(time.Since(since[log])/8, maintenanceInterval), longest))
}

// nextLook returns when to look at a log whose kinds of work fall due at some times. For work that is
// due already, that is after a pause that grows with how long it has been waiting.
func (a *alarms) nextLook(log tlog.ID, now int64, due ...int64) int64 {
	if earliest := slices.Min(due); earliest > now {
		delete(a.overdueSince, log)
		return earliest
	}
	next := now + growingPause(a.overdueSince, log, maxRetryPause)
	for _, at := range due {
		if at > now {
			next = min(next, at)
		}
	}
	return next
}

// ringing removes and returns the alarms whose time has come.
func (a *alarms) ringing(now int64) (logs []tlog.ID) {
	if now < a.earliest {
		return nil
	}
	a.earliest = logstate.Never
	for log, at := range a.at {
		if at <= now {
			logs = append(logs, log)
			delete(a.at, log)
		} else {
			a.earliest = min(a.earliest, at)
		}
	}
	return logs
}

// sleep is how long until an alarm may ring. It reports false if none is set.
func (a *alarms) sleep(now int64) (time.Duration, bool) {
	return min(time.Duration(a.earliest-now), maxAlarmSleep), len(a.at) > 0
}
