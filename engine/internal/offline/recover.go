package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"sort"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/identity"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/mesh"
	"github.com/tlogfs/tlogfs/engine/internal/scrub"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

const copyChunkBytes = 1 << 20

// Recover turns the data directory of a stopped node into a cluster of one,
// after a majority has been lost for good or the directory has been damaged. Of each log it takes the replica
// that is furthest on, there or in the other survivors' directories. It returns
// what is lost or uncertain, and changes nothing unless commit is set.
// If it is interrupted it can be run again.
func Recover(ctx context.Context, dir string, others []string, commit bool) ([]meta.Finding, error) {
	r := recovery{dir: dir, commit: commit}
	err := r.run(ctx, others)
	for _, store := range r.stores {
		err = errors.Join(err, store.Close())
	}
	if err == nil && commit && r.rebuilt != nil {
		err = r.rebuilt.install()
	}
	if err == nil && commit {
		err = disk.EndRebuilding(dir)
	}
	if commit && len(r.stores) > 0 {
		err = errors.Join(err, giveToOwner(dir))
	}
	for _, files := range r.locks {
		err = errors.Join(err, files.Close())
	}
	return r.findings, err
}

type recovery struct {
	dir      string
	commit   bool
	identity identity.Identity
	founder  string        // the first disk of the cluster, which all survivors must share
	stores   []*tlog.Store // the first is being recovered
	rebuilt  *rebuiltStore // the first, if it had to be rebuilt
	locks    []io.Closer   // of the directories whose tables are in memory
	aside    string        // the dated folder, once it is needed
	findings []meta.Finding
}

func (r *recovery) run(ctx context.Context, others []string) error {
	for _, dir := range slices.Concat([]string{r.dir}, others) {
		if err := r.open(ctx, dir); err != nil {
			return err
		}
	}
	names, source, err := r.recoverCatalog(ctx)
	if err != nil {
		return err
	}
	if err := r.leaveCluster(names); err != nil {
		return err
	}
	var ids []tlog.ID
	for _, store := range r.stores {
		for _, log := range store.Logs() {
			ids = append(ids, log.ID())
		}
	}
	for _, name := range names.Adopt(ids) {
		r.note(name, "no surviving catalogue has this log's name, so it is given this one")
	}
	names.FinishRotations(ids)
	if err := r.keepNameless(names); err != nil {
		return err
	}
	salvaged := map[tlog.ID]catalog.Salvaged{}
	logs := slices.DeleteFunc(names.Logs(), func(e *catalog.Entry) bool { return e.Unlinked })
	slices.SortFunc(logs, func(a, b *catalog.Entry) int { return cmp.Compare(a.ID, b.ID) })
	for _, entry := range logs {
		path, _ := names.Path(entry.ID)
		if salvaged[entry.ID], err = r.recoverLog(ctx, entry, path); err != nil || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), fmt.Errorf("%q: %w", path, err))
		}
	}
	names.Salvage(r.identity.Node, salvaged)
	if _, err := r.refound(source, catalog.ReplicaOn(r.identity.Node), names.Snapshot()); err != nil {
		return err
	}
	if !r.commit {
		return nil
	}
	if err := r.dropDamagedCatalog(); err != nil {
		return err
	}
	return r.stores[0].AcceptLoss()
}

func (r *recovery) note(path, format string, args ...any) {
	r.findings = append(r.findings, meta.Finding{Path: path, Text: fmt.Sprintf(format, args...)})
}

// recoverCatalog returns the best catalogue there is, and the log that it is to follow.
func (r *recovery) recoverCatalog(ctx context.Context) (names *catalog.Catalog, source *tlog.Log, err error) {
	var shared bool
	replay := func(log *tlog.Log) (err error) {
		names, shared, err = replayCatalog(log)
		return err
	}
	source = r.choose(ctx, raftnode.SystemGroup, catalogPath, replay)
	if ctx.Err() != nil {
		return nil, nil, ctx.Err()
	}
	own := r.stores[0].Log(raftnode.SystemGroup)
	uncertain := source == nil || source.Tail() == tlog.Damaged
	if source == nil {
		// Nothing after the damage is applied, because a name could then land on the wrong log.
		if _ = replay(own); len(names.AllMembers()) == 0 {
			r.note(catalogPath, "lost: no survivor has one that can be read, so directories, links and revocations are gone")
			if names, err = r.blankCatalog(); err != nil {
				return nil, nil, err
			}
		}
	}
	if r.rebuilt != nil {
		r.reidentify(names)
		r.nameReplicas(names)
		members := catalog.NotRemoved(names.AllMembers())
		shared = len(members) != 1 || members[0].ID != r.identity.Node
	}
	if shared || uncertain {
		r.note(catalogPath, "names that were made, changed or removed just before the loss may be as they were earlier")
	}
	if source == nil && r.commit {
		source = r.stores[0].Create(raftnode.SystemGroup, uint64(catalog.ReplicaOn(r.identity.Node)))
	}
	return names, source, nil
}

// leaveCluster saves a new cluster id, which shuts out the old cluster's nodes, before any log diverges from their history.
func (r *recovery) leaveCluster(names *catalog.Catalog) error {
	r.identity.Cluster = mesh.RandomName()
	r.identity.Peers, r.identity.Seeds = "", nil
	r.identity.Clustered = false
	if !r.commit {
		return nil
	}
	version := names.ClusterVersion()
	for _, store := range r.stores { // Whatever is copied from another survivor may need that one's version.
		version = max(version, store.Version())
	}
	if err := r.stores[0].RaiseVersion(version); err != nil {
		return err
	}
	return r.identity.Save(r.stores[0])
}

// keepNameless keeps the segments of the logs that the catalogue takes for deleted, unless they say so themselves.
func (r *recovery) keepNameless(names *catalog.Catalog) error {
	for _, log := range r.stores[0].Logs() {
		entry, _ := names.Get(log.ID())
		if log.ID() == raftnode.SystemGroup || entry != nil && entry.Kind == meta.Log {
			continue
		}
		machine := logstate.NewMachine(log.ID(), noNode{}, 0)
		if _, err := raftnode.Replay(log, machine); err == nil && machine.State().Phase == logstate.Deleted {
			continue
		}
		if err := r.keepSegments(log.ID(), nil, fmt.Sprintf("(log %d)", log.ID()), machine.State()); err != nil {
			return err
		}
	}
	return nil
}

// dropDamagedCatalog sets aside the catalogue's old segments if they are damaged, as no node could join past them.
func (r *recovery) dropDamagedCatalog() error {
	log := r.stores[0].Log(raftnode.SystemGroup)
	if len(scrub.Verify(log, func(*tlog.DamageError) bool { return false }, func(int) bool { return true })) == 0 {
		return nil
	}
	names := log.SegmentNames()
	if err := linkFiles(names[:len(names)-1], filepath.Join(r.dir, disk.FilesDir), r.asideFiles()); err != nil {
		return err
	}
	_, live := log.Segments()
	return log.DropBefore(live.Start.Index)
}

// choose returns the replica that is furthest on of those that can be replayed, or nil.
// The recovered node may keep a damaged one of its own, but cannot copy another's.
func (r *recovery) choose(ctx context.Context, id tlog.ID, path string, replay func(*tlog.Log) error) *tlog.Log {
	var replicas []*tlog.Log
	for _, store := range r.stores {
		if log := store.Log(id); log != nil && hasEntries(log) {
			replicas = append(replicas, log)
		}
	}
	sort.SliceStable(replicas, func(i, j int) bool { return raftnode.Ahead(replicas[i], replicas[j]) })
	for _, log := range replicas {
		var err error
		for _, damage := range r.mend(ctx, log, replicas) {
			if log == r.stores[0].Log(id) {
				r.note(path, "%v", damage)
			} else {
				err = damage
			}
		}
		if err == nil {
			err = replay(log)
		}
		if ctx.Err() != nil {
			break
		} else if err == nil {
			return log
		}
		r.note(path, "a replica is passed over: %v", err)
	}
	return nil
}

// mend repairs a replica from the others, and returns the damage that none of them can make good.
func (r *recovery) mend(ctx context.Context, log *tlog.Log, others []*tlog.Log) []*tlog.DamageError {
	goodCopy := func(damage *tlog.DamageError) []tlog.Entry {
		for _, other := range others {
			if index := damage.At.Index; other.Term(index) == log.Term(index) {
				if entries, err := other.Entries(index, index+1, 0); err == nil {
					return entries
				}
			}
		}
		if remnant, ok := log.Remnant(damage.At); ok && remnant.Whole {
			return []tlog.Entry{remnant.Entry}
		}
		return nil
	}
	repair := func(damage *tlog.DamageError) bool { return r.commit && log.Repair(damage.At, goodCopy(damage)) == nil }
	left := scrub.Verify(log, repair, func(int) bool { return ctx.Err() == nil })
	return slices.DeleteFunc(left, func(damage *tlog.DamageError) bool { return !r.commit && goodCopy(damage) != nil })
}

// noNode stands in for the node of a machine that only replays.
type noNode struct{ logstate.Node }

func (noNode) Changed(tlog.ID) {}
func (noNode) Grew(tlog.ID)    {}

func (r *recovery) recoverLog(ctx context.Context, entry *catalog.Entry, path string) (salvaged catalog.Salvaged, err error) {
	machine := logstate.NewMachine(entry.ID, noNode{}, 0)
	var shared bool
	replay := func(log *tlog.Log) (err error) {
		machine = logstate.NewMachine(entry.ID, noNode{}, 0)
		shared, err = raftnode.Replay(log, machine)
		return err
	}
	source := r.choose(ctx, entry.ID, path, replay)
	if ctx.Err() != nil {
		return salvaged, ctx.Err()
	}
	own := r.stores[0].Log(entry.ID)
	stopped := false // by damage, so that the state lacks the commands after it
	if source == nil && own != nil {
		if _, stopped = errors.AsType[*tlog.DamageError](replay(own)); stopped {
			source = own
		}
	}
	if source == nil {
		r.note(path, "lost: no survivor has a replica that can be used, and the name is removed")
		return salvaged, r.keepSegments(entry.ID, entry, path, machine.State())
	}
	state := *cmp.Or(machine.State(), entry.Genesis())
	if state.Phase == logstate.Deleted {
		return salvaged, nil
	}
	if stopped || own != nil && !holdsAllOf(source, own) {
		if err := r.keepSegments(entry.ID, entry, path, &state); err != nil {
			return salvaged, err
		}
	}
	moved := r.fitToSegments(&state, source, path, stopped)
	salvaged.Origin, salvaged.Handover = state.Origin, state.Handover
	salvaged.Rotated = entry.Intent != 0 && state.Intent == entry.Intent && state.IntentDone
	if salvaged.Rotated {
		r.note(path, "lost: the log has been rotated, and no survivor has the one that took its place, so this name is removed")
	}
	if !shared && !moved && source.Tail() != tlog.Damaged && source == own {
		salvaged.Replica = raftnode.ReplicaID(source.Replica())
		return salvaged, nil
	}
	if state.Phase == logstate.Open && state.Next.Record == 0 {
		r.note(path, "closed with no records: some may have been acknowledged and lost")
	} else if state.Phase == logstate.Open {
		r.note(path, "closed with records up to %d: later ones may have been acknowledged and lost, and the last few may never have been acknowledged", state.Next.Record-1)
	}
	state.Salvage()
	salvaged.Replica, err = r.refound(source, raftnode.NewReplicaID(r.identity.Node, entry.Placement.Version+1), logstate.Encode(&state))
	return salvaged, err
}

// holdsAllOf reports whether a replica has the last entry of another, or has trimmed it.
func holdsAllOf(log, other *tlog.Log) bool {
	start, _ := log.Bounds()
	_, end := other.Bounds()
	return end.Index <= start.Index || log.Term(end.Index-1) == other.Term(end.Index-1)
}

// fitToSegments makes a state begin and end where its log's segments do, and reports whether that may have changed it.
func (r *recovery) fitToSegments(state *logstate.State, log *tlog.Log, path string, stopped bool) (moved bool) {
	start, end := log.Bounds()
	if stopped {
		r.note(path, "changes of its mode, settings and pointers after record %d may be lost", state.Next.Record)
		state.Next, state.LastTime = end.Position(), end.Time
	}
	if state.First.Record >= start.Record || state.Archived() {
		return stopped
	}
	r.note(path, "lost: records %d to %d are in no segment, and it now begins after them", state.First.Record, start.Record-1)
	state.First, state.TrimmedTime = start.Position(), start.Time
	return true
}

// refound makes the recovered node the only holder of a log, copying it from another survivor if that is further on.
func (r *recovery) refound(source *tlog.Log, replica raftnode.ReplicaID, state []byte) (raftnode.ReplicaID, error) {
	if !r.commit {
		return replica, nil
	}
	log := r.stores[0].Create(source.ID(), uint64(replica))
	if log != source {
		start, end := source.Bounds()
		for index := start.Index; index < end.Index; {
			entries, err := source.Entries(index, end.Index, copyChunkBytes)
			hard := tlog.HardState{Term: source.HardState().Term}
			if err == nil && index == start.Index {
				entries = entries[:1]
				err = r.restart(&log, replica, hard, entries[0])
			} else if err == nil {
				err = log.Write(hard, entries)
			}
			if err != nil {
				return 0, err
			}
			index += uint64(len(entries))
		}
	}
	return raftnode.ReplicaID(log.Replica()), raftnode.Refound(log, state)
}

// restart replaces the recovered node's replica, which is behind, with the first entry of a better one.
func (r *recovery) restart(log **tlog.Log, replica raftnode.ReplicaID, hard tlog.HardState, first tlog.Entry) error {
	if err := (*log).Remove(); err != nil {
		return err
	}
	*log = r.stores[0].Create((*log).ID(), uint64(replica))
	return (*log).Write(hard, []tlog.Entry{first})
}
