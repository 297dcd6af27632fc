package confined_test

import (
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/internal/confined"
	"github.com/tlogfs/tlogfs/engine/internal/names"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

var (
	must, mustFail = nodetest.Must, nodetest.MustFail

	root, user = meta.Caller{}, meta.Caller{UID: 1000, GID: 1000}
	reading    = vfs.OpenFlags{Read: true}
	appending  = vfs.OpenFlags{Write: true, Append: true}

	webHost = certs.Terms{Role: certs.Host, Path: "/apps/web"}
	service = certs.Terms{Role: certs.Service, UID: user.UID, GID: user.GID}
)

// site has the directories /apps/web, /apps/web/sub and /apps/db, and in each a log called "log" that anyone may write to.
// Only root may search /apps/db.
type site struct {
	*nodetest.Node
	t                     *testing.T
	web, sub, db          tlog.ID
	webLog, subLog, dbLog tlog.ID
}

func newSite(t *testing.T, n *nodetest.Node) *site {
	s := &site{Node: n, t: t}
	mkdir := func(parent tlog.ID, name string, mode uint32) tlog.ID {
		entry, err := n.Tree.Mkdir(t.Context(), root, parent, name, mode)
		must(t, err)
		return entry.ID
	}
	apps := mkdir(meta.Root, "apps", 0o755)
	s.web, s.db = mkdir(apps, "web", 0o777), mkdir(apps, "db", 0o700)
	s.sub = mkdir(s.web, "sub", 0o777)
	s.webLog, s.subLog, s.dbLog = s.create(s.web, "log", 0o666), s.create(s.sub, "log", 0o666), s.create(s.db, "log", 0o666)
	return s
}

func run(t *testing.T, test func(t *testing.T, s *site)) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) { test(t, newSite(t, n)) })
}

func (s *site) create(dir tlog.ID, name string, mode uint32) tlog.ID {
	entry, err := s.Tree.Create(s.t.Context(), root, dir, name, mode, tlog.Position{})
	must(s.t, err)
	return entry.ID
}

func (s *site) move(from, to meta.Name) {
	s.t.Helper()
	must(s.t, s.Tree.Rename(s.t.Context(), root, from, to, false))
}

func (s *site) find(path string) tlog.ID {
	s.t.Helper()
	entry, err := s.Tree.Walk(s.t.Context(), root, path, names.PathOptions{})
	must(s.t, err)
	return entry.ID
}

func at(dir tlog.ID, name string) meta.Name { return meta.Name{Dir: dir, Name: name} }

func (s *site) tryMount(terms certs.Terms, path string, readOnly bool) (vfs.FileSystem, error) {
	a, err := s.Gate.Admit(s.t.Context(), certs.Credential{Name: "web1", Terms: terms, Issued: time.Now(), Expires: time.Now().Add(time.Hour)})
	must(s.t, err)
	return confined.New(s.t.Context(), confined.Config{
		Life: a.Life, Inner: s.FileSystem, Tree: s.Tree, Watchers: s.Watchers,
		Holder: a.Caller, OneUser: terms.Role != certs.Host, Path: path, ReadOnly: readOnly,
	})
}

func (s *site) mount(terms certs.Terms) vfs.FileSystem {
	s.t.Helper()
	f, err := s.tryMount(terms, "", false)
	must(s.t, err)
	return f
}

func (s *site) open(f vfs.FileSystem, c meta.Caller, name meta.Name, flags vfs.OpenFlags) vfs.Handle {
	s.t.Helper()
	found, err := f.Lookup(s.t.Context(), c, name.Dir, name.Name)
	must(s.t, err)
	h, err := f.Open(s.t.Context(), c, found.Ref, name, flags)
	must(s.t, err)
	s.t.Cleanup(func() { _ = h.Close(s.Life) }) // The test may have made it fail.
	return h
}

func (s *site) write(h vfs.Handle, text string) error {
	return h.Write(s.t.Context(), vfs.Write{Data: []byte(text), Append: true})
}

func failure[T any](_ T, err error) error { return err }
