//go:build darwin || freebsd || netbsd || openbsd

package link

import "golang.org/x/sys/unix"

// A poller reports which files are ready, for as long as they are.
type poller struct {
	fd     int
	events [256]unix.Kevent_t
}

func (p *poller) open() (err error) {
	p.fd, err = unix.Kqueue()
	return err
}

func (p *poller) watch(fd int, _, now interest) error {
	var changes [2]unix.Kevent_t
	flags := map[bool]int{true: unix.EV_ADD | unix.EV_ENABLE, false: unix.EV_ADD | unix.EV_DISABLE}
	unix.SetKevent(&changes[0], fd, unix.EVFILT_READ, flags[now.read])
	unix.SetKevent(&changes[1], fd, unix.EVFILT_WRITE, flags[now.write])
	_, err := unix.Kevent(p.fd, changes[:], nil, nil)
	return err
}

func (p *poller) wait(block bool, ready func(fd int, is interest)) {
	timeout := &unix.Timespec{}
	if block {
		timeout = nil
	}
	n, _ := unix.Kevent(p.fd, nil, p.events[:], timeout) // it fails only when a signal interrupts it
	for _, e := range p.events[:max(0, n)] {
		ready(int(e.Ident), interest{read: e.Filter == unix.EVFILT_READ, write: e.Filter == unix.EVFILT_WRITE})
	}
}

func receive(fd int, b []byte) (int, error)  { return unix.Read(fd, b) }
func transmit(fd int, b []byte) (int, error) { return unix.Write(fd, b) }
