-- What the scripts share. They run inside Redis only to be atomic: every bound comes from package rules.

-- take returns the next argument, and takeSet a count and then that many names.
local taken = 0
local function take()
  taken = taken + 1
  return ARGV[taken]
end

local function takeSet()
  local set = {}
  for _ = 1, tonumber(take()) do set[take()] = true end
  return set
end

-- Some servers would write a large number with an exponent.
local function decimal(n) return string.format('%.0f', n) end

-- Lua's numbers cannot hold an ID's parts, so they are compared as text.
local function older(a, b)
  local aMs, aSeq = string.match(a, '^(%d+)-(%d+)$')
  local bMs, bSeq = string.match(b, '^(%d+)-(%d+)$')
  if aMs == bMs then aMs, bMs = aSeq, bSeq end
  return #aMs < #bMs or #aMs == #bMs and aMs < bMs
end

-- groups returns those of a stream's groups that are not ignored, or nil if the key holds no stream.
local function groups(key, ignored)
  local found, all = redis.pcall('XINFO', 'GROUPS', key), {}
  if found.err then
    if redis.call('TYPE', key).ok == 'stream' then error(found.err, 0) end
    return nil
  end
  for _, fields in ipairs(found) do
    local group = {}
    for i = 1, 7, 2 do group[fields[i]] = fields[i + 1] end -- every server starts with the same four
    if not ignored[group.name] then all[#all + 1] = group end
  end
  return all
end

local function firstEntry(key, from, to)
  local entry = redis.call('XRANGE', key, from, to, 'COUNT', '1')[1]
  return entry and entry[1]
end

-- oldestPending passes over pending IDs whose entries are gone, up to so many runs of them.
local function oldestPending(key, group, runs)
  if group.pending == 0 then return nil end
  local from = '-'
  for _ = 1, runs do
    local pending = redis.call('XPENDING', key, group.name, from, '+', '1')[1]
    from = pending and firstEntry(key, pending[1], '+')
    if not from or from == pending[1] then break end
  end
  return from
end

-- count returns how many entries lie in a range, up to most.
local function count(key, from, to, most)
  local n = 0
  while n < most do
    local want = math.min(most - n, n + 16, 1000)
    local page = redis.call('XRANGE', key, from, to, 'COUNT', decimal(want))
    n = n + #page
    if #page < want or page[want][1] == to then break end
    from = '(' .. page[want][1]
  end
  return n
end

