package audit_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/archive/audit"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	cluster = "abcdefghijklmnop"
	length  = 4
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// series is archives of one record each, the nth at n seconds.
type series struct {
	*testing.T
	dir      string
	root     archive.Location
	archives []archive.Listing
}

func keyOf(n int) archive.ExpiryKey { return archive.ExpiryKey{byte(n + 1)} }

func newSeries(t *testing.T) *series {
	s := &series{T: t, dir: t.TempDir()}
	s.root = s.locate(s.dir)
	for n := range length {
		s.archives = append(s.archives, s.write(n, "record"))
	}
	return s
}

func (s *series) locate(dir string) archive.Location {
	at, err := archive.Locate("file://" + dir)
	check(s.T, err)
	s.Cleanup(func() { check(s.T, at.Close()) })
	return at
}

func (s *series) write(n int, text string) archive.Listing {
	run := tlog.Run{Start: tlog.Position{Record: uint64(n)}, Time: int64(n+1) * 1e9}
	run.Add([]byte(text))
	d := archive.Description{Cluster: cluster, Log: uint64(10 + n), First: run.Start, End: run.End(), Sealed: true, Job: 1, Series: 10}
	if n > 0 {
		p := s.archives[n-1]
		d.Previous = archive.Link{Seal: p.Manifest, Name: p.DirName(), EndRecord: p.End.Record, LastTime: p.LastTime, Expiry: keyOf(n - 1).Hash()}
	}
	at := s.root.Child(d.DirName())
	read := func(context.Context, uint64) ([]tlog.Run, error) { return []tlog.Run{run}, nil }
	made, err := archive.Copy(s.Context(), at, d, archive.Progress{}, read, func(archive.Progress) error { return nil })
	check(s.T, err)
	return archive.Listing{Summary: made, Location: at}
}

func (s *series) path(n int) string { return filepath.Join(s.dir, s.archives[n].DirName()) }
func (s *series) drop(n int)        { check(s.T, os.RemoveAll(s.path(n))) }

func (s *series) expire(n int, key archive.ExpiryKey) {
	check(s.T, archive.PutReceipt(s.Context(), s.archives[n].Location, 10, key))
	s.drop(n)
}

func (s *series) sealed() audit.Options { return audit.Options{Seal: &s.archives[length-1].Manifest} }

func (s *series) audit(at archive.Location, options audit.Options) (*audit.Audit, error) {
	found := audit.New(options)
	err := found.Run(s.Context(), at)
	s.Cleanup(func() { check(s.T, found.Close()) })
	for _, a := range found.Archives {
		err = errors.Join(err, audit.Verify(s.Context(), a, nil))
	}
	return found, err
}

func (s *series) wantChain(at archive.Location, options audit.Options, archives int, start audit.Start) *audit.Audit {
	s.Helper()
	found, err := s.audit(at, options)
	check(s.T, err)
	if len(found.Chains) != 1 || len(found.Chains[0].Archives) != archives || found.Chains[0].Start != start {
		s.Fatalf("the chains are %+v, and should be one of %d archives with start %d", found.Chains, archives, start)
	}
	return found
}

func (s *series) wantDamage(options audit.Options, words string) {
	s.Helper()
	if _, err := s.audit(s.root, options); !errors.Is(err, archive.ErrDamaged) || !strings.Contains(err.Error(), words) {
		s.Errorf("got %v, and want damage that says %q", err, words)
	}
}

func TestAWholeSeries(t *testing.T) {
	s := newSeries(t)
	s.wantChain(s.root, audit.Options{}, length, audit.Unlinked)
	s.wantChain(s.root, s.sealed(), length, audit.Unlinked)
	if found := s.wantChain(s.locate(s.path(length-1)), s.sealed(), length, audit.Unlinked); len(found.Archives) != length {
		t.Errorf("from the newest archive's own URL, %d archives are verified", len(found.Archives))
	}
	if found := s.wantChain(s.root, audit.Options{Seal: &s.archives[1].Manifest}, 2, audit.Unlinked); len(found.Uncovered) != length-2 {
		t.Errorf("an earlier seal leaves %d archives uncovered", len(found.Uncovered))
	}
}

func TestEveryDroppedOrForgedArchiveIsNoticed(t *testing.T) {
	for n := range length {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			s := newSeries(t)
			hidden := filepath.Join(t.TempDir(), "hidden")
			check(t, os.Rename(s.path(n), hidden))
			s.wantDamage(s.sealed(), "missing")
			s.write(n, "forged")
			s.wantDamage(s.sealed(), "changed")
			check(t, os.Rename(hidden, filepath.Join(s.dir, "hidden")))
			s.wantDamage(s.sealed(), "changed or replaced")
		})
	}
}

func TestOnlyTheClusterCanExpireAnArchive(t *testing.T) {
	s := newSeries(t)
	s.expire(0, keyOf(0))
	s.wantChain(s.root, s.sealed(), length-1, audit.Expired)
	s.expire(1, keyOf(0)) // That key is public now.
	s.wantDamage(s.sealed(), "did not issue")
}

func TestOldArchivesThatAUserDeleted(t *testing.T) {
	s := newSeries(t)
	s.drop(1)
	s.wantDamage(audit.Options{}, "missing")
	s.drop(0)
	s.wantChain(s.root, audit.Options{}, length-2, audit.NotFound)
	options := s.sealed()
	options.Since = time.Unix(2, 0)
	s.wantDamage(options, "missing")
	options.Since = time.Unix(2, 1)
	s.wantChain(s.root, options, length-2, audit.Excused)
}
