package rollback

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

const (
	rowKey     = "marks"
	rowVersion = 1
	// Marks are kept of at most this many data directories.
	maxDisks = 4 * catalog.MaxMembers
)

// Store keeps values durably.
type Store interface {
	Get(name string) ([]byte, error)
	Put(name string, value []byte) error
}

// Config sets up a Ledger.
type Config struct {
	Store               Store
	Cluster, Name, Disk string
	Clock               func() time.Time
	Logger              *slog.Logger
}

// row is what a ledger stores.
type row struct {
	Version uint32 `cbor:"1,keyasint"`
	Past    past   `cbor:"2,keyasint"`
	// Seen has the marks that nodes have given themselves, by disk. Only the node replaces one, over a link whose handshake
	// has shown it the old one. Heard has the highest that others have passed on, which could be from after a rollback.
	Seen  map[string]Mark `cbor:"3,keyasint"`
	Heard map[string]Mark `cbor:"4,keyasint"`
	// Members are those to ask at the next start, before the catalogue is loaded.
	Members   []catalog.Member `cbor:"5,keyasint,omitempty"`
	Incidents []Incident       `cbor:"6,keyasint,omitempty"`
	// Overdue says that the node was put back, and had a quorum before anyone could tell it so.
	Overdue bool   `cbor:"7,keyasint,omitempty"`
	Cluster string `cbor:"8,keyasint"`
}

// Ledger has a node's own marks, those of its peers, and the incidents that it has heard of.
type Ledger struct {
	config    Config
	due       notify.Signal
	condemned chan struct{}

	mu      sync.Mutex
	row     row
	unsaved bool
	untold  bool // the peers are to be sent all the marks and incidents
	verdict *Verdict
}

// Verdict says that this node must not take part in the cluster with its present data.
type Verdict struct {
	Incident
	// SeenBy, if set, is the peer that has seen the node in a later state.
	SeenBy string
}

func (v *Verdict) Error() string {
	if v.SeenBy == "" {
		return v.Cause()
	}
	return fmt.Sprintf("%s, and %s knows of a later state", v.Cause(), v.SeenBy)
}

// Open loads a node's ledger, and durably begins a new run.
func Open(config Config) (*Ledger, error) {
	l := &Ledger{config: config, due: notify.NewSignal(), condemned: make(chan struct{})}
	l.row.Version = rowVersion
	stored, err := config.Store.Get(rowKey)
	if err == nil && stored != nil {
		err = codec.Unmarshal(stored, &l.row)
	}
	if l.row.Version != rowVersion {
		err = fmt.Errorf("%w %d", tlog.ErrVersion, l.row.Version)
	}
	if err != nil {
		return nil, fmt.Errorf("read the node's marks: %w", err)
	}
	if l.row.Cluster != config.Cluster { // The node is new, or has been recovered as a new cluster.
		l.row = row{Version: rowVersion, Cluster: config.Cluster, Seen: map[string]Mark{}, Heard: map[string]Mark{}}
	}
	l.row.Past.beginRun()
	return l, config.Store.Put(rowKey, codec.Marshal(&l.row))
}

// Members returns the cluster's members as of the last run, or nil.
func (l *Ledger) Members() []catalog.Member {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.row.Members
}

// Marks returns the latest marks that this node knows of others. There are none before cluster version 2.
func (l *Ledger) Marks() []Mark {
	l.mu.Lock()
	defer l.mu.Unlock()
	marks := slices.Collect(maps.Values(l.row.Seen))
	for disk, heard := range l.row.Heard {
		if seen := l.row.Seen[disk]; heard.Run != seen.Run || heard.Count > seen.Count {
			marks = append(marks, heard)
		}
	}
	return marks
}

// Check looks for this node among the marks that a peer knows. Once it has returned a *Verdict, it always does.
//
// A node that has had a quorum since it was put back is not stopped, but becomes overdue. The others may have committed
// a second history with it, and it is then needed to replace the node that has the first. See Gossip.Run.
func (l *Ledger) Check(marks []Mark, by string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	lost := slices.IndexFunc(marks, func(m Mark) bool { return m.Disk == l.config.Disk && !l.row.Past.includes(m) })
	if lost >= 0 && l.verdict == nil && !l.row.Overdue {
		incident := Incident{Node: l.config.Name, Disk: l.config.Disk, At: l.config.Clock().UnixNano()}
		l.report(incident)
		if l.row.Past.hadQuorumSince(marks[lost]) {
			l.row.Overdue, l.unsaved = true, true
			l.config.Logger.Error("this node was put back from an earlier copy of its data directory and has served since, "+
				"so acknowledged changes may be lost; it will join again once the other nodes can do without it", "evidence", by)
		} else {
			l.condemn(&Verdict{incident, by})
		}
	}
	if l.verdict == nil {
		return nil
	}
	return l.verdict
}

func (l *Ledger) condemn(verdict *Verdict) {
	if l.verdict == nil {
		l.verdict = verdict
		close(l.condemned)
	}
}

// Condemned is closed when the node must set its data aside.
func (l *Ledger) Condemned() <-chan struct{} { return l.condemned }

// Verdict says why the node must set its data aside, and is nil if it need not.
func (l *Ledger) Verdict() *Verdict {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.verdict
}

// learn takes in what a peer has sent.
func (l *Ledger) learn(n news) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if seen := l.row.Seen[n.Own.Disk]; n.Own.Count != 0 && (n.Own.Run != seen.Run || n.Own.Count > seen.Count) {
		l.keep(l.row.Seen, n.Own)
	}
	for _, mark := range n.Marks {
		if mark.Count > l.row.Heard[mark.Disk].Count {
			l.keep(l.row.Heard, mark)
		}
	}
	for _, incident := range n.Incidents {
		l.report(incident)
	}
}

func (l *Ledger) keep(marks map[string]Mark, mark Mark) {
	if _, known := marks[mark.Disk]; mark.Disk == l.config.Disk || !known && len(marks) >= maxDisks {
		return
	}
	marks[mark.Disk] = mark
	l.unsaved = true
	l.due.Raise()
}

// save makes the ledger durable, with a new mark if advance is set. It returns the mark, which may now be shown.
// Only one call may be under way.
func (l *Ledger) save(members []catalog.Member, advance bool) (Mark, error) {
	l.mu.Lock()
	for _, member := range members {
		if member.State == catalog.Removed {
			delete(l.row.Seen, member.Disk)
			delete(l.row.Heard, member.Disk)
		}
	}
	present := l.row.Past.present()
	if advance {
		present.Last++
	}
	mark := Mark{Disk: l.config.Disk, Run: present.ID, Count: present.Last}
	current := catalog.NotRemoved(members)
	var encoded []byte
	if advance || l.unsaved || !slices.Equal(current, l.row.Members) {
		l.row.Members, l.unsaved = current, false
		encoded = codec.Marshal(&l.row)
	}
	l.mu.Unlock()
	if encoded == nil {
		return mark, nil
	}
	return mark, l.config.Store.Put(rowKey, encoded)
}
