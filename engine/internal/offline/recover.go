package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
)

const copyChunkBytes = 1 << 20

// Recover turns the data directory of a stopped node into a cluster of one,
// after a majority has been lost for good. Of each log it takes the replica
// that is furthest on, there or in the other survivors' directories. It returns
// what is lost or uncertain, and changes nothing unless commit is set.
// If it is interrupted it can be run again.
func Recover(ctx context.Context, dir string, others []string, commit bool) (findings []meta.Finding, err error) {
	r := recovery{dir: dir, commit: commit}
	defer func() {
		for _, store := range r.stores {
			err = errors.Join(err, store.Close())
		}
	}()
	for _, dir := range slices.Concat([]string{dir}, others) {
		if err := r.open(ctx, dir); err != nil {
			return nil, err
		}
	}
	var names *catalog.Catalog
	var shared bool
	source := r.choose(ctx, raftnode.SystemGroup, catalogPath, func(log *tlog.Log) (err error) {
		names, shared, err = replayCatalog(log)
		return err
	})
	if source == nil {
		return r.findings, cmp.Or(ctx.Err(), errors.New("no survivor has a catalogue that can be read"))
	}
	if shared || source.Tail() == tlog.Damaged {
		r.note(catalogPath, "names that were made, changed or removed just before the loss may be as they were earlier")
	}
	// A new cluster id shuts out the old cluster's nodes. It is saved before any log diverges from their history.
	r.identity.Cluster = mesh.RandomName()
	r.identity.Peers, r.identity.Seeds = "", nil
	r.identity.Clustered = false
	if commit {
		for _, store := range r.stores { // Whatever is copied from another survivor may need that one's version.
			if err := r.stores[0].RaiseVersion(store.Version()); err != nil {
				return nil, err
			}
		}
		if err := r.identity.Save(r.stores[0]); err != nil {
			return nil, err
		}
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
	salvaged := map[tlog.ID]catalog.Salvaged{}
	logs := slices.DeleteFunc(names.Logs(), func(e *catalog.Entry) bool { return e.Unlinked })
	slices.SortFunc(logs, func(a, b *catalog.Entry) int { return cmp.Compare(a.ID, b.ID) })
	for _, entry := range logs {
		path, _ := names.Path(entry.ID)
		if salvaged[entry.ID], err = r.recoverLog(ctx, entry, path); err != nil || ctx.Err() != nil {
			return r.findings, cmp.Or(ctx.Err(), fmt.Errorf("%q: %w", path, err))
		}
	}
	names.Salvage(r.identity.Node, salvaged)
	_, err = r.refound(source, catalog.ReplicaOn(r.identity.Node), names.Snapshot())
	return r.findings, err
}

type recovery struct {
	dir      string
	commit   bool
	identity identity.Identity
	stores   []*tlog.Store // the first is being recovered
	findings []meta.Finding
}

func (r *recovery) note(path, format string, args ...any) {
	r.findings = append(r.findings, meta.Finding{Path: path, Text: fmt.Sprintf(format, args...)})
}

func (r *recovery) open(ctx context.Context, dir string) error {
	store, err := openStopped(ctx, dir)
	if err != nil {
		return err
	}
	r.stores = append(r.stores, store)
	id, err := identity.Load(store)
	switch {
	case err != nil:
		return err
	case id.Genesis == nil:
		return fmt.Errorf("%s has never been part of a cluster", dir)
	case len(r.stores) == 1:
		r.identity = id
	case id.Genesis.Founders[0].Disk != r.identity.Genesis.Founders[0].Disk:
		return fmt.Errorf("%s belongs to another cluster", dir)
	}
	return nil
}

// choose returns the replica that is furthest on of those that can be replayed, or nil.
// The recovered node may keep a damaged one of its own, but cannot copy another's.
func (r *recovery) choose(ctx context.Context, id tlog.ID, path string, replay func(*tlog.Log) error) *tlog.Log {
	var replicas []*tlog.Log
	for _, store := range r.stores {
		if log := store.Log(id); log != nil {
			if _, end := log.Bounds(); end.Index > 0 {
				replicas = append(replicas, log)
			}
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
	source := r.choose(ctx, entry.ID, path, func(log *tlog.Log) (err error) {
		machine = logstate.NewMachine(entry.ID, noNode{}, 0)
		shared, err = raftnode.Replay(log, machine)
		return err
	})
	if ctx.Err() != nil {
		return salvaged, ctx.Err()
	}
	if source == nil {
		r.note(path, "lost: no survivor has a replica that can be used, and the name is removed")
		return salvaged, r.keepIfProtected(entry, path, machine.State())
	}
	state := *machine.State()
	if state.Phase == logstate.Deleted {
		return salvaged, nil
	}
	salvaged.Origin, salvaged.Handover = state.Origin, state.Handover
	salvaged.Rotated = entry.Intent != 0 && state.Intent == entry.Intent && state.IntentDone
	if salvaged.Rotated {
		r.note(path, "lost: the log has been rotated, and no survivor has the one that took its place, so this name is removed")
	}
	if !shared && source.Tail() != tlog.Damaged && source == r.stores[0].Log(entry.ID) {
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
