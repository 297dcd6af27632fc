package remote

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tlogfs/tlogfs/engine/remote/internal/wire"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

const (
	// A writer asks this often where its log's leader is. A lone writer draws the leadership to its own node
	// in less time, so a leader that is elsewhere twice in a row will stay there.
	locateInterval = time.Second
	maxResumes     = 16
)

// site is a mount's handles of one log. They live on one node, because a process's lock is shared by all its handles.
type site struct {
	fs      *FileSystem
	log     tlog.ID
	readers atomic.Int32
	// locks says that some handle may have had a lock.
	locks atomic.Bool

	mu      sync.Mutex
	handles map[*handle]struct{}
	link    *link
	calls   int
	// moving says that a goroutine is resuming handles. While it is barring too, no call may begin.
	moving, barring bool
	recall          chan struct{} // closed when barring begins
	idle            *sync.Cond    // for the end of the last call
	locatedAt       time.Time
	farLeader       string // the leader when it was last located, if that was another node
}

func (f *FileSystem) site(log tlog.ID) *site {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.sites[log]
}

func (f *FileSystem) allSites() []*site {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Values(f.sites))
}

// join adds a handle to its log's site. A new site lives on the link that is given, which may be nil.
func (f *FileSystem) join(h *handle, l *link) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.sites[h.opened.ID]
	if s == nil {
		s = &site{fs: f, log: h.opened.ID, link: l, handles: map[*handle]struct{}{}, recall: make(chan struct{}), locatedAt: time.Now()}
		s.idle = sync.NewCond(&s.mu)
		f.sites[s.log] = s
	}
	h.site = s
	if h.flags.Read {
		s.readers.Add(1)
		f.hasRead.Store(true)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handles[h] = struct{}{}
	if !s.holdsLocked(h) {
		s.startMoveLocked(nil)
	}
}

// part takes a handle out of its site, and reports whether it was there.
func (f *FileSystem) part(h *handle) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := h.site
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, there := s.handles[h]; !there {
		return false
	}
	delete(s.handles, h)
	h.failure = cmp.Or(h.failure, errHandleClosed)
	if h.flags.Read {
		s.readers.Add(-1)
	}
	if len(s.handles) == 0 {
		delete(f.sites, s.log)
	}
	return true
}

func (s *site) current() *link {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.link
}

func (s *site) all() []*handle {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.handles))
}

// holdsLocked reports whether a handle is where calls on it can go.
func (s *site) holdsLocked(h *handle) bool { return h.at.link == s.link && s.link.usable() }

// enter implements route for a handle.
func (h *handle) enter() (place, error) {
	s := h.site
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case h.failure != nil:
		return place{}, h.failure
	case s.barring:
		return place{}, nil
	case !s.holdsLocked(h):
		s.startMoveLocked(nil)
		return place{}, nil
	}
	s.calls++
	return place{h.at.link, h.at.number, s.recall}, nil
}

func (h *handle) leave() {
	s := h.site
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls--
	if s.calls == 0 && s.barring {
		s.idle.Signal()
	}
}

// check starts a move if the site's link is of no more use.
func (s *site) check() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.link.usable() {
		s.startMoveLocked(nil)
	}
}

// mustLocate reports whether a write that begins now should ask where the leader is.
func (s *site) mustLocate(now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	due := now.Sub(s.locatedAt) >= locateInterval
	if due {
		s.locatedAt = now
	}
	return due
}

// located follows a leader that has moved for good.
func (s *site) located(location *wire.Location) {
	s.fs.locations.Add(s.log, location)
	leader := s.fs.pool.to(location.Leader)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case leader == nil || leader == s.link || !leader.hasQuorum():
		s.farLeader = ""
	case s.farLeader != leader.node():
		s.farLeader = leader.node()
	default:
		s.farLeader = ""
		s.startMoveLocked(leader)
	}
}

func (s *site) startMoveLocked(wanted *link) {
	if !s.moving && s.fs.life.Err() == nil {
		s.moving = true
		go s.move(wanted)
	}
}

// move brings all the handles to one usable link. That is the present one, unless it is of no use or another is wanted.
func (s *site) move(wanted *link) {
	pause := backoff.Backoff{Min: 10 * time.Millisecond, Max: time.Second}
	for {
		if wanted != nil || !s.current().usable() {
			s.relocate(wanted)
			wanted = nil
		}
		s.gather()
		if s.endRound() || !pause.Wait(s.fs.life) {
			return
		}
	}
}

// relocate bars calls, takes the handles off their link and chooses another.
func (s *site) relocate(wanted *link) {
	s.bar()
	handles := s.all()
	for _, h := range handles {
		h.drain()
	}
	if s.current().usable() && (!wanted.usable() || slices.ContainsFunc(handles, (*handle).dependsOnNode)) {
		return
	}
	for _, h := range handles {
		h.displace(true)
	}
	target := wanted
	writes := slices.ContainsFunc(handles, func(h *handle) bool { return h.flags.Write })
	s.fs.pool.changed.Await(s.fs.life, func() bool {
		if !target.usable() {
			target = s.fs.near(s.log, writes)
		}
		return target != nil
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.link = target
}

// bar keeps calls from beginning, recalls those that wait, and returns when all have ended.
func (s *site) bar() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.barring = true
	close(s.recall)
	s.recall = make(chan struct{})
	for s.calls > 0 {
		s.idle.Wait()
	}
}

// gather resumes the handles that are not on the site's link. Only then does it abandon
// them where they were, since that releases any lock that has not been resumed.
func (s *site) gather() {
	target, strays := s.strays()
	if !target.usable() {
		return
	}
	var resumes errgroup.Group
	resumes.SetLimit(maxResumes)
	for _, h := range strays {
		resumes.Go(func() error {
			h.resumeOn(target)
			return nil
		})
	}
	_ = resumes.Wait()
	for _, h := range strays {
		h.abandonFormer()
	}
}

func (s *site) strays() (target *link, strays []*handle) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.link, s.straysLocked()
}

func (s *site) straysLocked() (strays []*handle) {
	for h := range s.handles {
		if h.failure == nil && !s.holdsLocked(h) {
			strays = append(strays, h)
		}
	}
	return strays
}

// endRound lets calls go on, on the handles that are in place, and reports whether all are.
func (s *site) endRound() (done bool) {
	defer s.fs.pool.changed.Notify()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.barring = false
	s.moving = len(s.straysLocked()) > 0
	return !s.moving
}
