package fs

import (
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/fs/internal/shm"
	"github.com/tlogfs/tlogfs/tlog"
)

// described is a handle that only says what it has opened.
type described struct {
	vfs.Handle
	log meta.Info
}

func (d described) Opened() *meta.Info { return &d.log }

// oneLog is the inodes of a log of 1,000 bytes.
type oneLog struct {
	*inodes
	trimmedBytes uint64
}

func (l *oneLog) info() meta.Info {
	return meta.Info{Entry: meta.Entry{ID: 2, Kind: meta.Log}, State: meta.Open, First: tlog.Position{Offset: l.trimmedBytes}, Next: tlog.Position{Offset: 1000}}
}

func (l *oneLog) lookUp(w wish) sighting {
	return l.found(name{}, &vfs.Found{Info: l.info(), Ref: vfs.Ref{ID: 2}}, w, &fuse.EntryOut{})
}

// open opens for writing if process is 0.
func (l *oneLog) open(seen sighting, process uint32) verdict {
	return l.admit(&file{Handle: described{log: l.info()}, inode: seen.inode, process: process, writes: process == 0}, process, seen, true)
}

func TestOnlyAReadersProcessKeepsItsInodeThroughATrim(t *testing.T) {
	const follower, other = 10, 11
	l := &oneLog{inodes: inodesForTest(t)}
	before, overtaken := l.lookUp(wish{}), l.lookUp(wish{})
	l.open(before, follower)
	old := before.inode.attr
	l.trimmedBytes = 600
	if got := l.open(overtaken, other); got != outdated {
		t.Errorf("an open whose lookup came before the trim has verdict %d", got)
	}
	if attr := l.lookUp(wish{process: other}).inode.attr; attr.Size != 400 || attr.Ino == old.Ino {
		t.Errorf("another process sees %v, and before the trim it was %v", &attr, &old)
	}
	again := l.lookUp(wish{process: follower})
	if again.inode.attr != old || l.open(again, follower) != admitted {
		t.Errorf("the follower sees %v, or cannot open it; want %v", &again.inode.attr, &old)
	}
}

func TestAWriterGetsAPrivateInodeOnlyWhileNobodyReads(t *testing.T) {
	l := &oneLog{inodes: inodesForTest(t)}
	shared := l.lookUp(wish{})
	if first, second := l.open(shared, 0), l.open(shared, 0); first != admitted || second != needsPrivate {
		t.Fatalf("two writers have verdicts %d and %d", first, second)
	}
	if l.lookUp(wish{private: true}).inode == shared.inode {
		t.Error("the second writer got the shared inode")
	}
	if got := l.open(shared, 10); got != outdated {
		t.Errorf("a reader whose entry was displaced has verdict %d", got)
	}
	if got := l.open(l.lookUp(wish{}), 10); got != admitted {
		t.Errorf("its second try has verdict %d", got)
	}
	if seen := l.lookUp(wish{private: true}); seen.inode != shared.inode || l.open(seen, 0) != admitted {
		t.Error("a writer displaced a reader")
	}
}

func inodesForTest(t *testing.T) *inodes {
	t.Helper()
	file, err := shm.Create()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	memory, _, err := shm.Open(file)
	if err != nil {
		t.Fatal(err)
	}
	return newInodes(newLedger(memory, nil))
}
