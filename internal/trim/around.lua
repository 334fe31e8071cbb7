-- One step of a rules.Around. Returns how many entries it removed, how many it has left behind in
-- all, the length, where to go on ('' at the end), and the first and last ID that it removed.
local key, from, passed, most, ignored = KEYS[1], take(), tonumber(take()), take(), takeSet()
local cuts = {}
while taken < #ARGV do cuts[#cuts + 1] = {before = take(), keep = tonumber(take())} end

local keepers = groups(key, ignored)
local page = keepers and #keepers > 0 and redis.call('XRANGE', key, from, '+', 'COUNT', most) or {}
local length = keepers and redis.call('XLEN', key) or 0
if #page == 0 then return {0, passed, length, ''} end

local pending, read = {}, nil
for _, g in ipairs(keepers) do
  read = earlier(read, g['last-delivered-id'])
  -- Pending IDs whose entries are gone may fill a reply, and what follows them is then not known.
  local held = g.pending > 0 and redis.call('XPENDING', key, g.name, page[1][1], page[#page][1], decimal(2 * #page)) or {}
  for _, entry in ipairs(held) do pending[entry[1]] = true end
  if #held == 2 * #page then pending.known = earlier(pending.known, held[#held][1]) end
end

local function pastLimits(id, newer)
  for _, cut in ipairs(cuts) do
    if newer > cut.keep and (cut.before == '' or older(id, cut.before)) then return true end
  end
end

local ids, onward = {}, ''
for _, entry in ipairs(page) do
  local id = entry[1]
  if read and older(read, id) or not pastLimits(id, length - passed - #ids) then
    onward = ''
    break
  end
  if pending.known and older(pending.known, id) then break end
  if pending[id] then passed = passed + 1 else ids[#ids + 1] = id end
  onward = id
end
if #ids > 0 then redis.call('XDEL', key, unpack(ids)) end
return {#ids, passed, length - #ids, onward, ids[1], ids[#ids]}
