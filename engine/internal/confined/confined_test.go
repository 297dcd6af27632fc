package confined_test

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

// queries makes each call that changes nothing, about a directory and its log.
func queries(ctx context.Context, f vfs.FileSystem, dir, log tlog.ID) map[string]error {
	ref, view := vfs.Ref{ID: log}, vfs.Ref{ID: log, View: vfs.View{Options: "local"}}
	open := func(h vfs.Handle, err error) error {
		if err != nil {
			return err
		}
		return h.Close(ctx)
	}
	denyUnless := func(_ any, ok bool) error {
		if ok {
			return nil
		}
		return errcode.Denied.New("not found")
	}
	return map[string]error{
		"Lookup":              failure(f.Lookup(ctx, root, dir, "log")),
		"Lookup of a view":    failure(f.Lookup(ctx, root, dir, "log@json")),
		"LookupWithoutQuorum": denyUnless(f.LookupWithoutQuorum(ctx, root, dir, "log@local")),
		"Path":                denyUnless(f.Path(log)),
		"List":                failure(f.List(ctx, root, dir)),
		"Stat":                failure(f.Stat(ctx, ref)),
		"Stat of a view":      failure(f.Stat(ctx, view)),
		"Access":              f.Access(ctx, root, ref, meta.Read),
		"GetXattr":            failure(f.GetXattr(ctx, root, ref, "user.tlog.status")),
		"ListXattrs":          failure(f.ListXattrs(ctx, ref)),
		"Open":                open(f.Open(ctx, root, ref, at(f.Root(), "log"), reading)),
		"Open of a view":      open(f.Open(ctx, root, view, meta.Name{}, reading)),
		"Resume":              open(f.Resume(ctx, vfs.HandleState{Ref: ref, Flags: reading})),
	}
}

// changes makes each call that changes something, to a directory and its log.
func changes(ctx context.Context, f vfs.FileSystem, dir, log tlog.ID) map[string]error {
	ref := vfs.Ref{ID: log}
	set := func(id tlog.ID, name, value string) error {
		return f.ChangeXattr(ctx, root, vfs.Ref{ID: id}, meta.XattrChange{Name: name, Value: value})
	}
	writer := &vfs.WriterState{Target: log, Lineage: log, Name: at(dir, "log")}
	return map[string]error{
		"Create":                   failure(f.Create(ctx, root, dir, "new", 0o644)),
		"Mkdir":                    failure(f.Mkdir(ctx, root, dir, "new", 0o755)),
		"Symlink":                  failure(f.Symlink(ctx, root, dir, "new", "log")),
		"Remove":                   f.Remove(ctx, root, dir, "log"),
		"Rmdir":                    f.Rmdir(ctx, root, dir, "sub"),
		"Rename":                   f.Rename(ctx, root, at(dir, "log"), at(f.Root(), "taken"), false),
		"Rename into it":           f.Rename(ctx, root, at(f.Root(), "log"), at(dir, "given"), false),
		"SetAttr":                  f.SetAttr(ctx, root, ref, meta.Change{Mode: new(uint32(0o600))}),
		"SetAttr of the directory": f.SetAttr(ctx, root, vfs.Ref{ID: dir}, meta.Change{Mode: new(uint32(0o777))}),
		"Truncate":                 f.Truncate(ctx, root, ref, 0),
		"Access to write":          f.Access(ctx, root, ref, meta.Write),
		"ChangeXattr":              set(log, "user.note", "x"),
		"ChangeXattr of a setting": set(dir, "user.tlog.retain.age", "1d"),
		"ChangeXattr of a pointer": set(log, "user.tlog.pointer.p", "end"),
		"ChangeXattr to rotate":    set(log, "user.tlog.rotate", "log.1"),
		"ChangeXattr to export":    set(log, "user.tlog.export", ""),
		"Open to write":            failure(f.Open(ctx, root, ref, at(dir, "log"), appending)),
		"OpenOrCreate":             failure(f.OpenOrCreate(ctx, root, at(dir, "new"), 0o644, appending)),
		"Resume a writer":          failure(f.Resume(ctx, vfs.HandleState{Ref: ref, Flags: appending, Writer: writer})),
	}
}

func wantAll(t *testing.T, results map[string]error, want error) {
	t.Helper()
	for call, err := range results {
		if !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", call, err, want)
		}
	}
}

func TestNoCallReachesOutsideTheSubtree(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		f := s.mount(webHost)
		wantAll(t, queries(t.Context(), f, s.web, s.webLog), nil)
		asked, changed := queries(t.Context(), f, s.db, s.dbLog), changes(t.Context(), f, s.db, s.dbLog)
		wantAll(t, asked, errcode.Denied)
		wantAll(t, changed, errcode.Denied)
		for method := range reflect.TypeFor[vfs.FileSystem]().Methods() {
			if name := method.Name; asked[name] == nil && changed[name] == nil && !slices.Contains([]string{"Root", "Space", "Watch"}, name) {
				t.Errorf("%s has not been tried", name)
			}
		}
		mustFail(t, failure(f.Lookup(t.Context(), root, s.web, "..")), errcode.Invalid)
		mustFail(t, failure(f.Stat(t.Context(), vfs.Ref{ID: meta.Root})), errcode.Denied)
		if path, _ := f.Path(s.subLog); meta.JoinNames(path) != "sub/log" {
			t.Errorf("the path is %v", path)
		}
		if space := f.Space(); space.Names != 0 || space.UsedBytes != 0 || space.FreeBytes == 0 {
			t.Errorf("the space is %+v", space)
		}
	})
}

func TestAReadOnlyMountChangesNothing(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		byFlag, err := s.tryMount(webHost, "", true)
		must(t, err)
		for _, f := range []vfs.FileSystem{byFlag, s.mount(certs.Terms{Role: certs.Host, Path: "/apps/web", ReadOnly: true})} {
			wantAll(t, queries(t.Context(), f, s.web, s.webLog), nil)
			wantAll(t, changes(t.Context(), f, s.web, s.webLog), errcode.ReadOnly)
			h := s.open(f, root, at(s.web, "log"), reading)
			mustFail(t, s.write(h, "x"), errcode.NotPermitted)
			mustFail(t, h.SetLock(t.Context(), nil, vfs.Lock{Owner: 1, Type: vfs.Exclusive}), errcode.ReadOnly)
			must(t, h.SetLock(t.Context(), nil, vfs.Lock{Owner: 1, Type: vfs.Shared}))
			locked := vfs.HandleState{Ref: vfs.Ref{ID: s.webLog}, Flags: reading, Locks: []vfs.HeldLock{{Lock: vfs.Lock{Type: vfs.Exclusive}}}}
			mustFail(t, failure(f.Resume(t.Context(), locked)), errcode.ReadOnly)
		}
	})
}

func TestAMountLiesAtOrBelowTheCertificatesDirectory(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		must(t, failure(s.Tree.Symlink(t.Context(), root, s.web, "up", "../db")))
		must(t, failure(s.Tree.Symlink(t.Context(), root, s.web, "peek", "../db/log")))
		for _, path := range []string{"/", "/apps", "/apps/db", "/apps/missing", "/apps/web2", "/apps/web/..", "/apps/web/sub/../../db", "/apps/web/up"} {
			_, err := s.tryMount(webHost, path, false)
			if !errors.Is(err, errcode.Denied) || !strings.Contains(err.Error(), `outside "/apps/web"`) {
				t.Errorf("mounting %s: %v", path, err)
			}
		}
		mustFail(t, failure(s.tryMount(webHost, "/apps/web/log", false)), errcode.NotDir)
		mustFail(t, failure(s.mount(webHost).Lookup(t.Context(), root, s.web, "peek@json")), errcode.Denied)

		f, err := s.tryMount(webHost, "apps//web/sub/", false)
		must(t, err)
		wantAll(t, queries(t.Context(), f, s.web, s.webLog), errcode.Denied)
		s.move(at(s.web, "sub"), at(s.web, "renamed"))
		wantAll(t, queries(t.Context(), f, s.sub, s.subLog), nil)
		s.move(at(s.web, "renamed"), at(s.db, "sub"))
		wantAll(t, queries(t.Context(), f, s.sub, s.subLog), errcode.Denied)
	})
}

func TestAMoveThroughAnotherNodeCountsAtOnce(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		s := newSite(t, nodes[0])
		for _, n := range nodes {
			there := *s
			there.Node = n
			f, ref := there.mount(webHost), vfs.Ref{ID: s.webLog}
			s.move(at(s.web, "log"), at(s.db, "moved"))
			mustFail(t, failure(f.Open(t.Context(), root, ref, meta.Name{}, reading)), errcode.Denied)
			s.move(at(s.db, "moved"), at(s.web, "log"))
			must(t, failure(f.Stat(t.Context(), ref)))
		}
	})
}

func TestAWriterFollowsNothingOutOfTheSubtree(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		f := s.mount(webHost)
		byRotation, byName := s.open(f, root, at(s.web, "log"), appending), s.open(f, root, at(s.sub, "log"), appending)
		must(t, s.Tree.Rotate(t.Context(), root, s.webLog, "log.1"))
		must(t, s.write(byRotation, "inside"))
		s.WantRecords(s.find("apps/web/log"), "inside")

		s.move(at(s.web, "log"), at(s.db, "moved"))
		must(t, s.Tree.Rotate(t.Context(), root, s.find("apps/db/moved"), "moved.1"))
		s.Append(s.find("apps/db/moved"), "the owner's")
		mustFail(t, s.write(byRotation, "outside"), errcode.Denied)
		s.WantRecords(s.find("apps/db/moved"), "the owner's")

		s.move(at(s.sub, "log"), at(s.sub, "old"))
		must(t, s.Tree.Remove(t.Context(), root, s.sub, "old"))
		s.move(at(s.web, "sub"), at(s.db, "sub"))
		successor := s.create(s.sub, "log", 0o666)
		mustFail(t, s.write(byName, "outside"), errcode.Denied)
		s.WantRecords(successor)
	})
}

func TestAnOpenOfADeletedLogFindsWhatHasItsName(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		f := s.mount(webHost)
		must(t, s.Tree.Remove(t.Context(), root, s.web, "log"))
		mustFail(t, failure(f.Open(t.Context(), root, vfs.Ref{ID: s.webLog}, at(s.web, "log"), reading)), errcode.NotFound)
		mustFail(t, failure(f.Open(t.Context(), root, vfs.Ref{ID: s.webLog}, at(s.db, "log"), reading)), errcode.Deleted)
		again := s.create(s.web, "log", 0o666)
		h, err := f.Open(t.Context(), root, vfs.Ref{ID: s.webLog}, at(s.web, "log"), reading)
		must(t, err)
		if h.Opened().ID != again {
			t.Errorf("opened %d, want %d", h.Opened().ID, again)
		}
		must(t, h.Close(t.Context()))
	})
}

func TestAHostNamesItsUsersButNeverTheOperator(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		f, ref := s.mount(webHost), vfs.Ref{ID: s.webLog}
		made, err := f.Create(t.Context(), user, s.web, "mine", 0o600)
		if err != nil || made.UID != user.UID {
			t.Fatalf("made %+v: %v", made, err)
		}
		mustFail(t, failure(f.Open(t.Context(), meta.Caller{UID: 1001}, made.Ref, meta.Name{}, reading)), errcode.Denied)
		mustFail(t, failure(f.Open(t.Context(), meta.Caller{UID: 1001}, made.Ref, meta.Name{}, vfs.OpenFlags{})), errcode.Denied)

		lift, claimed := meta.XattrChange{Name: "user.tlog.protect", Remove: true}, meta.Caller{Scope: &meta.Scope{Dir: meta.Root, MayOperate: true}}
		s.Set(s.webLog, "protect", "until-archived")
		mustFail(t, f.ChangeXattr(t.Context(), claimed, ref, lift), errcode.NotPermitted)
		must(t, f.SetAttr(t.Context(), root, ref, meta.Change{Setting: &meta.XattrChange{Name: "protect", Remove: true}, ByOperator: true}))
		mustFail(t, f.Remove(t.Context(), root, s.web, "log"), errcode.NotPermitted)

		s.Set(s.subLog, "retain.age", "1d")
		s.open(f, meta.Caller{UID: 1000, PID: 42, Host: "other"}, at(s.sub, "log"), reading)
		status, err := s.Reporter.Status(t.Context(), root, s.subLog)
		must(t, err)
		if want := []meta.Holder{{Host: "web1", PID: 42, UID: 1000}}; !slices.Equal(status.Readers.Holding, want) {
			t.Errorf("the readers are %+v", status.Readers)
		}
	})
}

func TestAServiceIsOneUserWhateverItsHostSays(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		f := s.mount(service)
		wantAll(t, queries(t.Context(), f, s.web, s.webLog), nil)
		wantAll(t, queries(t.Context(), f, s.db, s.dbLog), errcode.Denied)
		for call, err := range changes(t.Context(), f, s.db, s.dbLog) {
			if err == nil {
				t.Errorf("%s succeeded", call)
			}
		}

		s.Chmod(s.webLog, 0o622)
		h := s.open(f, root, at(s.web, "log"), appending)
		must(t, s.write(h, "x"))
		mustFail(t, failure(h.ReadAt(t.Context(), t.Context(), make([]byte, 1), 0)), errcode.NotPermitted)
		mustFail(t, failure(f.Open(t.Context(), root, vfs.Ref{ID: s.webLog}, meta.Name{}, reading)), errcode.Denied)
		mustFail(t, failure(f.Resume(t.Context(), vfs.HandleState{Ref: vfs.Ref{ID: s.webLog}, Flags: reading})), errcode.Denied)
		if info, _ := f.Stat(t.Context(), vfs.Ref{ID: s.webLog, View: vfs.View{Options: "record=0", Sized: true}}); info.Size() == 1 {
			t.Error("a view was measured for a user who may not read it")
		}

		json := make([]byte, 1024)
		n, _ := s.open(s.FileSystem, root, at(s.web, "log@json"), reading).ReadAt(t.Context(), t.Context(), json, 0)
		if !strings.Contains(string(json[:n]), `"uid":1000`) {
			t.Errorf("the record is %s", json[:n])
		}
	})
}

func TestARefusalNamesNothingOutside(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		f := s.mount(webHost)
		reason := func() string {
			text, err := f.GetXattr(t.Context(), root, vfs.Ref{ID: s.webLog}, "user.tlog.error")
			must(t, err)
			return text
		}
		s.create(s.db, "secret", 0o600)
		mustFail(t, s.Tree.Rename(t.Context(), root, at(s.web, "log"), at(s.db, "secret"), true), errcode.Exists)
		if reason() != "" {
			t.Errorf("the host is told %q", reason())
		}
		mustFail(t, f.Rename(t.Context(), root, at(s.web, "log"), at(s.sub, "log"), true), errcode.Exists)
		if !strings.Contains(reason(), "exists") {
			t.Errorf("the host's own refusal is %q", reason())
		}
	})
}

func TestNothingWorksAfterARevocation(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		f := s.mount(certs.Terms{Role: certs.Host, Path: "/"})
		h := s.open(f, root, at(s.web, "log"), vfs.OpenFlags{Read: true, Write: true, Append: true})
		must(t, s.Gate.Revoke(t.Context(), root, "web1", time.Time{}))
		wantAll(t, queries(t.Context(), f, s.web, s.webLog), errcode.Denied)
		wantAll(t, changes(t.Context(), f, s.web, s.webLog), errcode.Denied)
		mustFail(t, s.write(h, "x"), errcode.Denied)
		started := make(chan error, 1)
		h.StartWrite(vfs.Write{Data: []byte("x"), Append: true}, func() {}, func(err error) { started <- err })
		mustFail(t, <-started, errcode.Denied)
		mustFail(t, failure(h.ReadAt(t.Context(), t.Context(), make([]byte, 1), 0)), errcode.Denied)
		must(t, h.Close(t.Context()))
	})
}

// watcher keeps each piece of news as text.
type watcher struct {
	site *site
	news chan string
}

func (w watcher) Grew(logs []tlog.ID) {
	for _, log := range logs {
		w.news <- map[tlog.ID]string{w.site.webLog: "web grew", w.site.dbLog: "db grew"}[log]
	}
}

func (watcher) Missed([]tlog.ID) {}

func (w watcher) NameChanged(c meta.NameChange) {
	w.news <- meta.JoinNames(c.Before) + " > " + meta.JoinNames(c.After)
}

func (s *site) watch(f vfs.FileSystem) (want func(...string)) {
	w := watcher{s, make(chan string, 64)}
	s.t.Cleanup(f.Watch(w))
	return func(want ...string) {
		s.t.Helper()
		time.Sleep(time.Second)
		synctest.Wait()
		var got []string
		for len(w.news) > 0 {
			got = append(got, <-w.news)
		}
		if !slices.Equal(got, want) {
			s.t.Errorf("the watcher heard %q, want %q", got, want)
		}
	}
}

func TestAWatcherHearsOnlyOfTheSubtree(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		s := newSite(t, nodes[0])
		f := s.mount(webHost)
		host, member := s.watch(f), s.watch(s.FileSystem)
		announced := vfs.Write{Data: []byte("x"), Append: true, Announced: true}

		must(t, s.open(s.FileSystem, root, at(s.web, "log"), appending).Write(t.Context(), announced))
		host("web grew")
		member()
		must(t, s.open(f, root, at(s.web, "log"), appending).Write(t.Context(), announced))
		host("web grew")
		member("web grew")
		s.Append(s.dbLog, "x")
		host()

		s.create(s.db, "new", 0o644)
		s.move(at(s.db, "new"), at(s.sub, "in"))
		s.move(at(s.sub, "in"), at(s.web, "up"))
		s.move(at(s.web, "up"), at(s.db, "out"))
		s.move(at(s.db, "out"), at(s.sub, "log"))
		host(" > sub/in", "sub/in > up", "up > ", "sub/log > ", " > sub/log")
	})
}

func TestASeriesLeadsToNoLogOutside(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		f := s.mount(webHost)
		s.Append(s.webLog, "old")
		must(t, s.Tree.Rotate(t.Context(), root, s.webLog, "log.1"))
		s.Append(s.find("apps/web/log"), "new")
		read := func() (string, error) {
			found, err := f.Lookup(t.Context(), root, s.web, "log@series")
			if err != nil {
				return "", err
			}
			h, err := f.Open(t.Context(), root, found.Ref, meta.Name{}, reading)
			if err != nil {
				return "", err
			}
			defer h.Close(t.Context())
			text := make([]byte, 3)
			n, err := h.ReadAt(t.Context(), t.Context(), text, 0)
			return string(text[:n]), err
		}
		if text, err := read(); text != "old" {
			t.Fatalf("the series begins with %q: %v", text, err)
		}
		s.move(at(s.web, "log.1"), at(s.db, "hidden"))
		mustFail(t, failure(read()), errcode.Denied)
		status, err := f.GetXattr(t.Context(), root, vfs.Ref{ID: s.find("apps/web/log")}, "user.tlog.status")
		if err != nil || strings.Contains(status, "hidden") {
			t.Errorf("the status is %s: %v", status, err)
		}
	})
}
