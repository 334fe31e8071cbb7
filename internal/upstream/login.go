package upstream

import (
	"cmp"
	"log/slog"
	"sync"
	"time"

	"streamguard/internal/clock"
	"streamguard/internal/config"
	"streamguard/internal/resp"
)

// A login is the proxy's own, at Redis or at Sentinel. Its password can change.
type login struct {
	mu       sync.Mutex
	current  config.Login
	file     string        // that the password comes from, if any
	rejected clock.Instant // when it last was
}

// rejectedFor is longer than the time between two tries.
const rejectedFor = 3 * time.Second

func (l *login) get() config.Login {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.current
}

func (l *login) credentials() (user, password string) {
	current := l.get()
	return current.User, current.Password
}

// commands returns AUTH, or nothing if there is no login.
func (l *login) commands() [][]byte {
	current := l.get()
	if current == (config.Login{}) {
		return nil
	}
	return [][]byte{resp.Command("AUTH", cmp.Or(current.User, "default"), current.Password)}
}

// reject follows the rejection of a login, and reports whether there is another to try.
func (l *login) reject(tried config.Login) (changed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current == tried && l.file != "" {
		if password, _ := config.ReadPassword(l.file); password != "" && password != tried.Password { // it may be half written
			l.current.Password, l.rejected = password, 0
			slog.Info("Redis rejected the login, so the new password in password_file is used")
		}
	}
	if l.current == tried {
		l.rejected = clock.Now()
	}
	return l.current != tried
}

// Login returns the proxy's own login at Redis.
func (u *Upstream) Login() config.Login { return u.login.get() }

// SetPassword takes c's password, for the connections that open from now on.
func (u *Upstream) SetPassword(c *config.Config) {
	u.login.mu.Lock()
	defer u.login.mu.Unlock()
	if u.login.current.Password != c.Upstream.Password {
		u.login.rejected = 0
	}
	u.login.current.Password, u.login.file = c.Upstream.Password, c.PasswordFile
}

// Rejected reports whether Redis has just rejected the proxy's own login.
func (u *Upstream) Rejected() bool {
	u.login.mu.Lock()
	defer u.login.mu.Unlock()
	return clock.Now().Sub(u.login.rejected) < rejectedFor
}
