local Tree = {}
Tree.__index = Tree

local function tree(depth)
  if depth > 0 then return setmetatable({ left = tree(depth - 1), right = tree(depth - 1) }, Tree) end
  return setmetatable({}, Tree)
end

function Tree:count()
  if self.left == nil then return 1 end
  return 1 + self.left:count() + self.right:count()
end

local lasting = tree(16)
local rounds = 4096
for depth = 6, 16, 2 do
  local total = 0
  for _ = 1, rounds do total = total + tree(depth):count() end
  print(total)
  rounds = rounds / 4
end
print(lasting:count())
