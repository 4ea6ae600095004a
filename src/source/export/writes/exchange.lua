-- One replica's turn at a set's stream: appends its entries, and returns those after its position.
-- Entries are numbered 0-1, 0-2, ... within an epoch, so that a reader can tell if one is missing.
local state, stream, replicas = KEYS[1], KEYS[2], KEYS[3]
local call = cjson.decode(ARGV[1])
local now = tonumber(redis.call('TIME')[1])
local SILENT_SECONDS, GONE_SECONDS, AWAITED, PAGE = 3, 600, 0, 5000

local function field(name) return redis.call('HGET', state, name) end
local function raise(name, value)
  if tonumber(value) > tonumber(field(name) or 0) then redis.call('HSET', state, name, value) end
end

local function count_followers()
  local count = 0
  for lag in string.gmatch(redis.call('INFO', 'replication'), 'state=online,offset=%d+,lag=(%d+)') do
    if tonumber(lag) < SILENT_SECONDS then count = count + 1 end
  end
  return count
end

-- A restarted server may have come back with an older copy of the stream.
if field('server') ~= call.server or field('epoch') == call.broken_epoch then
  local is_promoted = string.find(redis.call('INFO', 'replication'), 'second_repl_offset:%d')
  redis.call('DEL', state, stream, replicas)
  redis.call('HSET', state, 'epoch', call.spare_epoch, 'server', call.server, 'began', now,
    'last', 0, 'floor', 0, 'forgotten', 0, 'promoted', is_promoted and 1 or 0)
end
local began = tonumber(field('began'))

local entries = {}
if field('epoch') == call.epoch then
  for _, name in ipairs(call.await) do redis.call('HSETNX', replicas, name, AWAITED) end
  for index = 2, #ARGV, 2 do
    local number = redis.call('HINCRBY', state, 'last', 1)
    redis.call('XADD', stream, '0-' .. number, 'time', ARGV[index], 'entry', ARGV[index + 1])
  end
  raise('forgotten', call.forgotten)
  if call.has_published and tonumber(redis.call('HGET', replicas, call.name) or 0) < now then
    redis.call('HSET', replicas, call.name, now)
    raise('followers', count_followers())
  end
  if call.stop_waiting then redis.call('HSET', state, 'followers', count_followers()) end
  local floor = tonumber(field('floor'))
  if call.settled > floor then
    local through = math.min(call.settled, floor + PAGE)
    for number = floor + 1, through do redis.call('XDEL', stream, '0-' .. number) end
    redis.call('HSET', state, 'floor', through)
    -- Every trim moves the mark, whatever the replicas' clocks say.
    redis.call('HINCRBY', state, 'forgotten', 1)
  end
  for _, entry in ipairs(redis.call('XRANGE', stream, '0-' .. (call.position + 1), '+', 'COUNT', PAGE)) do
    entries[#entries + 1] = {string.sub(entry[1], 3), entry[2][4]}
  end
end

local present, awaited, seen = {}, {}, redis.call('HGETALL', replicas)
local has_lost_follower
for index = 1, #seen, 2 do
  local name, time = seen[index], tonumber(seen[index + 1])
  local is_silent = time ~= AWAITED and time <= now - SILENT_SECONDS and name ~= call.name
  if is_silent and has_lost_follower == nil then
    has_lost_follower = count_followers() < tonumber(field('followers') or 0)
  end
  if time == AWAITED and not call.stop_waiting or is_silent and has_lost_follower then
    awaited[#awaited + 1] = name
  elseif time > now - GONE_SECONDS then
    present[#present + 1] = name
  else
    redis.call('HDEL', replicas, name)
  end
end
return {field('epoch'), now - began, field('last'), field('floor'), field('forgotten'), present, awaited,
  (has_lost_follower or field('promoted') == '1') and 1 or 0, entries}
