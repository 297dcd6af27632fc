package remote

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/remote/internal/wire"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog/backoff"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

const (
	// connectTimeout bounds dialling a node and greeting it.
	connectTimeout = 5 * time.Second
	// A new mount tries for this long to reach any node.
	reachTimeout = 3 * time.Second
	// A node that has refused the mount is asked again after this long, since certificates can be replaced.
	refusalPause = 3 * time.Second
)

var errNoQuorum = errors.New("it has no quorum")

// pool keeps a link to each member, and chooses among them.
type pool struct {
	life     context.Context
	config   *Config
	events   *events
	onChange func(newHome bool)
	first    atomic.Pointer[wire.Welcome] // which every later one must agree with
	changed  notify.Broadcast
	workers  sync.WaitGroup

	mu    sync.Mutex
	peers map[string]*peer // by address
	links map[string]*link // by node
	home  *link
	// unwanted has the handles to abandon on nodes that have no link now, and when those would do so by themselves.
	unwanted map[vfs.RemoteHandle]time.Time
}

// peer is an address that is being dialled, or has a link.
type peer struct {
	stop context.CancelFunc
	err  error // why it has no link; nil until the first attempt has ended
}

func newPool(life context.Context, config *Config, events *events, onChange func(newHome bool)) *pool {
	return &pool{
		life: life, config: config, events: events, onChange: onChange,
		peers: map[string]*peer{}, links: map[string]*link{}, unwanted: map[vfs.RemoteHandle]time.Time{},
	}
}

// start returns once there is a link, or no hope of one.
func (p *pool) start(ctx context.Context) error {
	p.workers.Go(p.tickUntilClosed)
	p.setMembers(nil)
	began := time.Now()
	for p.choose(nil) == nil {
		if err := p.hopeless(time.Since(began)); err != nil {
			return err
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// hopeless returns an error if a mount that has never had a link should stop waiting for one.
func (p *pool) hopeless(waited time.Duration) error {
	failures := p.failures()
	patience := reachTimeout
	for _, err := range failures {
		if err == nil {
			return nil
		}
		if errors.Is(err, errcode.Unavailable) {
			patience = p.config.WriteTimeout
		}
	}
	for _, address := range p.config.Addresses {
		if isRefusal(failures[address]) && (patience == reachTimeout || errors.Is(failures[address], errcode.Denied)) {
			return fmt.Errorf("%s: %w", address, failures[address])
		}
	}
	if patience != 0 && waited > patience {
		return errcode.Unavailable.New("%s", p.trouble())
	}
	return nil
}

// isRefusal reports whether a node was reached, and will not have the mount.
func isRefusal(err error) bool {
	return err != nil && errcode.From(err).Code != errcode.Unavailable && !errors.Is(err, context.Canceled)
}

// setMembers dials the addresses of the configuration and those given, and no others.
func (p *pool) setMembers(addresses []string) {
	addresses = slices.Concat(p.config.Addresses, addresses)
	p.mu.Lock()
	defer p.mu.Unlock()
	for address, old := range p.peers {
		if !slices.Contains(addresses, address) {
			old.stop()
			delete(p.peers, address)
		}
	}
	for _, address := range addresses {
		if p.peers[address] == nil {
			ctx, stop := context.WithCancel(p.life)
			added := &peer{stop: stop}
			p.peers[address] = added
			p.workers.Go(func() { p.keepLink(ctx, address, added) })
		}
	}
}

func (p *pool) keepLink(ctx context.Context, address string, to *peer) {
	pause := backoff.Backoff{Min: 20 * time.Millisecond, Max: wire.Tick}
	for {
		l, err := p.connect(ctx, address)
		if err == nil {
			pause.Reset()
			err = p.use(ctx, l)
		}
		p.mu.Lock()
		isNews := to.err == nil || to.err.Error() != err.Error()
		to.err = err
		p.mu.Unlock()
		p.changed.Notify()
		delay := pause.Next()
		if isRefusal(err) {
			delay = refusalPause
			if isNews && p.first.Load() != nil {
				p.config.Logger.Error("a node refuses this mount", "address", address, "error", err)
			}
		}
		if !backoff.Sleep(ctx, delay) {
			return
		}
	}
}

func (p *pool) connect(ctx context.Context, address string) (*link, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := p.config.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	l, err := newLink(ctx, p, conn)
	if err != nil {
		return nil, err
	}
	p.first.CompareAndSwap(nil, &l.welcome)
	switch first := p.first.Load(); {
	case l.welcome.Cluster != first.Cluster:
		return nil, l.close(errcode.Invalid.New("it belongs to cluster %s, and the mount to %s", l.welcome.Cluster, first.Cluster))
	case l.welcome.Root != first.Root:
		return nil, l.close(errcode.Deleted.New("the mounted path is now another directory; mount it again"))
	}
	return l, nil
}

// use runs a link until it fails. If another address has led to the same node, it waits for that link to fail instead.
func (p *pool) use(ctx context.Context, l *link) error {
	defer context.AfterFunc(ctx, func() { _ = l.close(errClosed) })()
	if twin := p.add(l); twin != nil {
		err := l.close(fmt.Errorf("it is another address of %s", l.node()))
		select {
		case <-twin.conn.Closed():
		case <-ctx.Done():
		}
		return err
	}
	p.config.Logger.Info("connected", "node", l.node())
	p.statusChanged(l)
	err := l.run()
	p.mu.Lock()
	delete(p.links, l.node())
	p.mu.Unlock()
	if p.life.Err() == nil {
		p.config.Logger.Info("disconnected", "node", l.node(), "cause", err)
	}
	p.review()
	return err
}

func (p *pool) add(l *link) (twin *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if twin = p.links[l.node()]; twin != nil {
		return twin
	}
	p.links[l.node()] = l
	for _, to := range p.peers {
		if errors.Is(to.err, errcode.Denied) { // The certificate has been replaced.
			to.err = nil
		}
	}
	for h := range p.unwanted {
		if h.Node == l.node() {
			l.conn.Send(wire.Frame{Kind: wire.AbandonFrame, ID: h.Number})
			delete(p.unwanted, h)
		}
	}
	return nil
}

func (p *pool) statusChanged(l *link) {
	if status := l.status.Load(); status.Quorum {
		p.setMembers(status.Members)
	}
	p.review()
}

// review chooses a new home if the old one is of no use, and tells everyone who depends on the links.
func (p *pool) review() {
	p.mu.Lock()
	old := p.home
	if !old.usable() {
		p.home = p.bestLocked()
	}
	home := p.home
	if home != old {
		if old != nil {
			old.isHome.Store(false)
		}
		p.events.forgetPaths()
	}
	if home != old && home != nil {
		home.isHome.Store(true)
		home.conn.Send(wire.Frame{Kind: wire.WatchFrame})
	}
	p.mu.Unlock()
	p.changed.Notify()
	p.onChange(home != old && home != nil)
}

// choose returns the link to the first of some nodes that has a quorum, or else the home. It returns nil if there is none.
func (p *pool) choose(preferred []string) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, node := range preferred {
		if l := p.links[node]; l.usable() && l.hasQuorum() {
			return l
		}
	}
	if p.home.usable() {
		return p.home
	}
	return nil
}

// bestLocked returns any usable link, and one with a quorum if it can. The order of a map spreads mounts over the nodes.
func (p *pool) bestLocked() (best *link) {
	for _, l := range p.links {
		if l.usable() && (best == nil || !best.hasQuorum()) {
			best = l
		}
	}
	return best
}

// to returns the link to a node if that is usable, and otherwise nil.
func (p *pool) to(node string) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l := p.links[node]; l.usable() {
		return l
	}
	return nil
}

func (p *pool) all() []*link {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.links))
}

// abandon has a node give up a handle, now or when it can next be reached.
func (p *pool) abandon(h vfs.RemoteHandle) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l := p.links[h.Node]; l != nil && !l.down.Load() {
		l.conn.Send(wire.Frame{Kind: wire.AbandonFrame, ID: h.Number})
	} else {
		p.unwanted[h] = time.Now().Add(wire.HostSilence)
	}
}

func (p *pool) tickUntilClosed() {
	for backoff.Sleep(p.life, wire.Tick) {
		now, links := time.Now(), p.all()
		for _, l := range links {
			l.tick(now)
			leaveIfCutOff(l, links)
		}
		p.mu.Lock()
		maps.DeleteFunc(p.unwanted, func(_ vfs.RemoteHandle, due time.Time) bool { return now.After(due) })
		p.mu.Unlock()
	}
}

// leaveIfCutOff ends a link that is in use if its node has no quorum, and another has said since that it has one.
func leaveIfCutOff(l *link, links []*link) {
	status := l.status.Load()
	if status.Quorum || !l.inUse() && !l.isHome.Load() {
		return
	}
	for _, other := range links {
		theirs := other.status.Load()
		if other.usable() && theirs.Quorum && theirs.at.Sub(status.since) > wire.Tick/2 {
			_ = l.close(errNoQuorum)
			return
		}
		other.ping()
	}
}

// failures returns, for each address, why its last link or attempt at one ended.
func (p *pool) failures() map[string]error {
	p.mu.Lock()
	defer p.mu.Unlock()
	failures := map[string]error{}
	for address, to := range p.peers {
		failures[address] = to.err
	}
	return failures
}

// denial returns the refusal of a node that no longer accepts the mount's certificate, or nil.
func (p *pool) denial() error {
	for _, err := range p.failures() {
		if errors.Is(err, errcode.Denied) {
			return err
		}
	}
	return nil
}

// trouble says why calls get no answer.
func (p *pool) trouble() string {
	if home := p.choose(nil); home != nil {
		return "no quorum answered in time"
	}
	var causes []string
	for address, err := range p.failures() {
		if err != nil {
			causes = append(causes, fmt.Sprintf("%s: %v", address, err))
		}
	}
	slices.Sort(causes)
	return "no node can be used: " + strings.Join(causes, "; ")
}
