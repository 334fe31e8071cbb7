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

local function earlier(a, b) return (not a or b and older(b, a)) and b or a end

-- named makes a table of names and values in turn.
local function named(fields)
  local byName = {}
  for i = 1, #fields, 2 do byName[fields[i]] = fields[i + 1] end
  return byName
end

-- groups returns those of a stream's groups that are not ignored, or nil if the key holds no stream.
local function groups(key, ignored)
  local found, all = redis.pcall('XINFO', 'GROUPS', key), {}
  if found.err then
    if redis.call('TYPE', key).ok == 'stream' then error(found.err, 0) end
    return nil
  end
  for _, fields in ipairs(found) do
    local group = named(fields)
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

-- An ID too large to add to stands for its successor, which keeps one entry more.
local function successor(id)
  local ms, seq = string.match(id, '^(%d+)-(%d+)$')
  return #seq > 14 and id or ms .. '-' .. decimal(seq + 1)
end

-- floor returns the oldest ID that a group needs, or nil if there is no group.
local function floor(key, ignored)
  local GHOST_RUNS = 100
  local lowest
  for _, group in ipairs(groups(key, ignored)) do
    lowest = earlier(earlier(lowest, successor(group['last-delivered-id'])), oldestPending(key, group, GHOST_RUNS))
  end
  return lowest
end

-- needsAny reports whether a group has yet to read or acknowledge an entry, given the newest.
local function needsAny(key, group, newest)
  return older(group['last-delivered-id'], newest) or oldestPending(key, group, group.pending + 1)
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

